"""Deleting a budget, which nothing that was submitted may still need."""

from stepwell_broker.audit.acts import act_text
from stepwell_broker.redis.formats import check_format, newer_format
from stepwell_broker.redis.indexes.pages import walk_index
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import decode_run
from stepwell_broker.tenants.names import in_words, name_and_tenant
from stepwell_shared.errors import StepwellError
from stepwell_shared.records.outcomes import LIVE_STATUSES
from stepwell_shared.values import to_json

_RUNS_AT_ONCE = 250

_DELETE = Script("admission/money/delete_budget")


def delete_budget(store: Store, name: str) -> bool:
    """Return whether there was one. No run pays to be counted, so the live ones are searched."""
    key = store.keys.budget(name)
    format, named_by = store.call("HMGET", key, "v", "named_by")
    if format is None:
        return False
    if run_id := _live_run_of(store, name):
        raise _in_use(name, f"run {run_id}, which has not ended. Cancel it, or wait")
    act = act_text(store, "budget.delete", subject=name)
    match store.run(_DELETE, key, name, named_by or "", act):
        case [b"schedule", schedule]:
            user = f"schedule {in_words(*name_and_tenant(schedule.decode()))}"
            raise _in_use(name, f"{user}. Change or delete that first")
        case [b"tenant", tenant]:
            raise _in_use(name, f"tenant {tenant.decode()!r}. Change or delete its entry first")
        case [b"reserved"]:
            raise _in_use(name, "a call that is under way. Let it end")
        case [b"named"]:
            raise _in_use(name, "a run that was submitted just now. Stop submitting with it")
        case [b"newer"]:
            raise newer_format(f"budget {name!r}")
    return True


def _live_run_of(store: Store, budget: str) -> str | None:
    keys, spelt = store.keys, to_json(budget).encode()
    for run_ids in walk_index(store, [*map(keys.runs, LIVE_STATUSES)], "newest", _RUNS_AT_ONCE):
        rows = store.pipeline([("HMGET", keys.run(one), "v", "state") for one in run_ids])
        for format, state in rows:
            if state and spelt in state:
                check_format(format, "a live run")
                if budget in (run := decode_run(state)).spec.budgets and not run.ended:
                    return run.spec.id
    return None


def _in_use(name: str, user: str) -> StepwellError:
    return StepwellError("CONFLICT", f"budget {name!r} is named by {user}.")
