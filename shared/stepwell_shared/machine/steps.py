"""Steps that did not run their course: handed back, orphaned, or chores that failed."""

from msgspec.structs import replace

from stepwell_shared.machine import calls, turns
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import MAX_TRIES
from stepwell_shared.records.outcomes import RunError

MAX_NOTIFY_TRIES = 20
MAX_CHORE_DELAY = 300


def defer(draft: Draft, fact: f.Deferred) -> None:
    draft.set_step(fact.step, unserved_since=fact.unserved_since, waits_for=fact.waits_for)
    draft.owe(fact.step, draft.run.steps[fact.step], fact.delay, fact.waitlist, fact.need)


def adopt(draft: Draft, name: str) -> None:
    """Deal with a step whose worker died or froze."""
    if name not in draft.run.steps:
        return
    draft.set_step(name, deaths=draft.run.steps[name].deaths + 1)
    step, why = draft.run.steps[name], "its worker died"
    if step.kind == "tool" and step.started:
        calls.mend(draft, name, "lost its worker", why, f.Bill(None))
        return
    if step.kind == "model" and step.started:
        turns.emit_failure(draft, name, "unavailable", why, f.Bill(None))
    if step.deaths < MAX_TRIES:
        draft.owe(name, step)
    elif step.kind == "model":
        problem = f"{MAX_TRIES} workers died in this model step. Look for what ends their process."
        draft.halt(RunError("MODEL_FAILED", problem))
    elif step.kind == "archive":
        retry_chore(draft, name)
    elif step.kind == "notify":
        draft.drop(name)
    else:
        calls.give_up(draft, name, why, f.Bill(), in_doubt=False)


def retry_chore(draft: Draft, name: str) -> None:
    """A hook is given up in the end. A turn's messages never are."""
    step = draft.run.steps[name]
    if step.kind == "notify" and step.failures + 1 >= MAX_NOTIFY_TRIES:
        draft.drop(name)
        return
    delay = min(draft.rules.retry_delay * 2 ** min(step.failures, 20), MAX_CHORE_DELAY)
    draft.owe(name, replace(step, failures=step.failures + 1), delay)
