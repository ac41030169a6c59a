"""Labels on a run, such as its user. Each has an index of its runs, in the order of their creation.

A run is labelled as it is created. Format 1 had no labels, so the runs from before the first submit
with one are labelled by whoever first lists by a label.
"""

from collections.abc import Mapping, Sequence
from urllib.parse import quote

from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.redis.indexes.pages import Page, check_cursor, page_of, read_index
from stepwell_broker.redis.keys import Keys
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import decode_run
from stepwell_shared.machine.state import RunSpec
from stepwell_shared.records.outcomes import STATUSES
from stepwell_shared.values import to_json

# By kind: user, batch, fork, session, or one of `tag_labels`. None is no label of that kind.
Labels = Mapping[str, str | None]

RUNS_AT_ONCE = 250

_INTERSECT = Script("runs/lists/intersect")
_LABEL_EARLIER = Script("runs/lists/label_earlier")


def labels_of(spec: RunSpec) -> Labels:
    source = spec.forks.run_id if spec.forks and not spec.resumes else None
    return {
        "user": spec.user_id,
        "batch": None if spec.ancestors else spec.batch,
        "fork": source,
        "session": spec.session.id if spec.session else None,
        **tag_labels(spec.tags),
    }


def tag_labels(tags: Mapping[str, str]) -> Labels:
    # A kind goes into the key as it is.
    return {f"tag:{quote(name, safe='')}": value for name, value in tags.items()}


def label_indexes(keys: Keys, labels: Labels, tenant: str | None = None) -> list[str]:
    """A batch is its tenant's. The other labels are filters, which hold across tenants too."""
    return [
        keys.label(kind, value, tenant if kind == "batch" else None)
        for kind, value in labels.items()
        if value is not None
    ]


def read_labelled(
    store: Store,
    labels: Labels,
    among: Sequence[Sequence[str]],
    cursor: str | None,
    limit: int,
    tenant: str | None = None,
) -> Page[str]:
    """Return the runs that have every label, and are in one of the indexes of each of `among`."""
    start = check_cursor(cursor) or ""
    # No run of format 1 is in a batch, is a fork or has a tenant.
    if not (labels.get("batch") or labels.get("fork") or tenant):
        _label_earlier_runs(store)
    unions = [[index] for index in label_indexes(store.keys, labels, tenant)]
    asked = to_json([*unions, *among])
    rows: list[tuple[int, str]] = []
    while start is not None and len(rows) <= limit:
        found, start = store.run(_INTERSECT, start, limit + 1 - len(rows), asked)
        rows += [(score, run_id.decode()) for run_id, score in found]
    return page_of(rows, limit)


def _label_earlier_runs(store: Store) -> None:
    keys = store.keys
    (since, through), latest = store.transaction(
        [("HMGET", keys.labelling, "since", "through"), ("GET", keys.sequence)]
    )
    done, end = int(through or 0), int(since) - 1 if since else int(latest or 0)
    while done < end:
        indexes = [keys.runs(status) for status in STATUSES]
        page = read_index(store, indexes, "oldest", str(done), RUNS_AT_ONCE)
        rows = store.pipeline([("HMGET", keys.run(one), "v", "state") for one in page.items])
        specs = [decode_run(state).spec for v, state in rows if state and int(v) <= FORMAT]
        labelled = [(spec.id, label_indexes(keys, labels_of(spec), spec.tenant)) for spec in specs]
        done = min(end, int(page.next or end))
        store.run(_LABEL_EARLIER, done, to_json([one for one in labelled if one[1]]))
