"""The pending queue, across all runs."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from stepwell_broker.redis.indexes.searches import TwoWayPage, search_index
from stepwell_broker.redis.store import Store
from stepwell_broker.tenants.totals import is_run_of
from stepwell_broker.waits.approvals import read_approvals
from stepwell_shared.records.approvals import Approval, ApprovalKind
from stepwell_shared.records.outcomes import moment
from stepwell_shared.values import to_json


class Wanted(Struct, frozen=True):
    """A run, a tenant and an agent each have an index. Other filters are tried on each request."""

    run_id: str | None = None
    agent: str | None = None
    kind: ApprovalKind | None = None
    user_id: str | None = None
    search: str | None = None
    tenant: str | None = None


def list_pending(
    store: Store, wanted: Wanted, cursor: str | None, limit: int
) -> TwoWayPage[Approval]:
    keys = store.keys
    index = keys.approvals(run_id=wanted.run_id, agent=wanted.agent)
    if wanted.tenant and not wanted.run_id:
        index = keys.tenant_approvals(keys.tenant(wanted.tenant))
    elif wanted.tenant and wanted.run_id and not is_run_of(store, wanted.run_id, wanted.tenant):
        return TwoWayPage([])
    pick = partial(_pick, store, wanted, store.read_clock())
    return search_index(store, index, "oldest", cursor, limit, pick)


def count_pending(store: Store, tenant: str | None = None) -> int:
    keys = store.keys
    index = keys.tenant_approvals(keys.tenant(tenant)) if tenant else keys.approvals()
    return int(store.call("ZCARD", index))


def _pick(store: Store, wanted: Wanted, now: int, listed: Sequence[str]) -> dict[str, Approval]:
    if (wanted.run_id or wanted.tenant) and wanted.agent and listed:
        places = store.call("ZMSCORE", store.keys.approvals(agent=wanted.agent), *listed)
        listed = [one for one, place in zip(listed, places, strict=True) if place is not None]
    return {
        one.id: one
        for one, decided in read_approvals(store, listed)
        if not decided
        and one.expires_at > moment(now)
        and wanted.kind in (None, one.kind)
        and wanted.user_id in (None, one.user_id)
        and (wanted.search is None or _mentions(one, wanted.search))
    }


def _mentions(one: Approval, search: str) -> bool:
    words = [one.tool, one.agent, one.user_id, one.input, one.error, one.question]
    words += (one.tenant, *one.tags.values())
    text = to_json([part for part in words if part is not None]).casefold()
    ids = (one.id, one.run_id, one.root_run_id)
    # An id counts only from its start, or any short number would be found in some id.
    return all(
        to_json(word)[1:-1] in text or any(id.startswith(word) and len(word) > 4 for id in ids)
        for word in search.casefold().split()
    )
