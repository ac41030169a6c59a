"""Reading batches. The scripts that create, commit and purge runs keep their totals."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.indexes.pages import Page, read_index
from stepwell_broker.redis.store import Store
from stepwell_broker.tenants.names import no_such
from stepwell_shared.records.outcomes import FINAL_STATUSES, STATUSES, Status, moment

_FIELDS = ("v", "name", "created", "runs", "cost", *STATUSES)


class Batch(Struct, frozen=True):
    """The runs that were submitted under one name and are still kept."""

    name: str
    """What they were submitted under."""
    created_at: datetime
    """When its first run was submitted, in UTC."""
    total: int
    """How many runs it has. A resume replaces its run, and delegates' runs don't count."""
    ended: int
    """How many of them have a final status."""
    counts: dict[Status, int]
    """How many have each status. Every status is a key."""
    cost_micros: int
    """Millionths of a US dollar that they and their descendants have spent so far."""
    tenant: str | None = None
    """The tenant that it belongs to. None if its runs have none."""


def find_batch(store: Store, name: str, tenant: str | None = None) -> Batch | None:
    return _batch(store.call("HMGET", store.keys.batch(name, tenant), *_FIELDS), tenant)


def get_batch(store: Store, name: str, tenant: str | None = None) -> Batch:
    if batch := find_batch(store, name, tenant):
        return batch
    known = [(one.name, one.tenant) for one in list_batches(store, None, 100, tenant).items]
    raise no_such("batch", name, tenant, known, " A batch goes with its last run.")


def list_batches(
    store: Store, cursor: str | None, limit: int, tenant: str | None = None
) -> Page[Batch]:
    keys = store.keys
    index = keys.tenant_batches(keys.tenant(tenant)) if tenant else keys.batches
    page = read_index(store, [index], "newest", cursor, limit)
    rows = store.pipeline([("HMGET", key, *_FIELDS) for key in page.items])
    found = map(_batch, rows, map(keys.tenant_owning, page.items))
    return Page([batch for batch in found if batch], page.next)


def _batch(row: list[bytes], tenant: str | None) -> Batch | None:
    fields: Mapping[str, bytes] = dict(zip(_FIELDS, row, strict=True))
    if fields["v"] is None:
        return None
    name = fields["name"].decode()
    check_format(fields["v"], f"batch {name!r}")
    counts = {status: int(fields[status] or 0) for status in STATUSES}
    ended = sum(counts[status] for status in FINAL_STATUSES)
    created = moment(int(fields["created"]))
    cost = int(fields["cost"] or 0)
    return Batch(name, created, int(fields["runs"]), ended, counts, cost, tenant)
