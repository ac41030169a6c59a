"""What is theirs in Redis beside runs, sessions and files."""

from collections.abc import Sequence

from stepwell_broker.erasure.jobs import Job, Note, in_slices, keys_like
from stepwell_broker.erasure.runs.clues import TOPIC, TREE
from stepwell_broker.redis.slices import scan_members
from stepwell_broker.schedules.changes import delete_schedule
from stepwell_broker.schedules.records import list_schedules
from stepwell_broker.tenants.entries import delete_entry

_SCHEDULES_AT_ONCE = 100


def erase_schedules(job: Job) -> None:
    cursor = None
    while True:
        page = list_schedules(job.store, cursor, _SCHEDULES_AT_ONCE, job.whose.tenant)
        theirs = [one for one in page.items if job.whose.has(one.tenant, one.user_id)]
        job.note(Note("schedule", one.name, counts="schedules") for one in theirs)
        for schedule in theirs:
            delete_schedule(job.store, schedule.name, schedule.tenant)
        if (cursor := page.next) is None:
            return


def erase_rest_of_user(job: Job) -> None:
    store, keys, tenant = job.store, job.store.keys, job.whose.tenant
    assert job.whose.end_user
    topics = (keys.topic(topic_id, tenant) for topic_id in job.noted(TOPIC))
    for some in in_slices(topics):
        _erase_notifications(job, [*map(keys.kept_notifications, some)])
    # An idempotency key outlasts its run's move, and nothing leads from the run to it.
    for found in keys_like(store, keys.like(tenant, "once:*")):
        stored = store.pipeline([("GET", key) for key in found])
        given = [(one or b"").decode().partition(":")[0] for one in stored]
        erased = job.noted_among(TREE, given)
        if theirs := [key for key, run_id in zip(found, given, strict=True) if run_id in erased]:
            store.call("UNLINK", *theirs)
    store.call("UNLINK", keys.file_allowance(job.whose.end_user, tenant))


def erase_rest_of_tenant(job: Job) -> None:
    store, keys, name = job.store, job.store.keys, job.whose.tenant
    assert name
    job.check()
    delete_entry(store, name)
    for found in keys_like(store, keys.like(name, keys.kept_notifications("topic:*"))):
        _erase_notifications(job, found)
    for found in keys_like(store, everything := keys.like(name, "*")):
        job.check()
        store.call("UNLINK", *found)
    for batches in in_slices(scan_members(store, keys.batches, everything)):
        store.call("ZREM", keys.batches, *batches)
    job.check()
    store.pipeline([("ZREM", keys.tenants, name), ("ZREM", keys.waitlists, keys.tenant(name))])


def _erase_notifications(job: Job, lists: Sequence[str]) -> None:
    store = job.store
    for key, ids in zip(
        lists, store.pipeline([("LRANGE", one, 0, -1) for one in lists]), strict=True
    ):
        if kept := [store.keys.notification(one.decode()) for one in ids]:
            job.note(Note("notification", one, counts="notifications") for one in kept)
            store.call("UNLINK", key, *kept)
