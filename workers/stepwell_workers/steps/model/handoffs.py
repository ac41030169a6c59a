"""Which agent has a run, and under which rules."""

from msgspec.structs import asdict, replace

from stepwell_broker.sessions.stores import SessionStore
from stepwell_shared.definitions.limits import Bounds, lowest
from stepwell_shared.machine.facts import HandedOver
from stepwell_workers.steps.model.opening import rules_for
from stepwell_workers.steps.model.window.history import session_tail
from stepwell_workers.steps.work import Work


def as_its_session_left_it(work: Work, sessions: SessionStore) -> None:
    """Give a turn's first step to the agent that its session was last handed over to."""
    if work.spec.session and work.agent.handoffs:
        for last in session_tail(work, sessions, work.spec.session, 1):
            open_as(work, last.agent)


def open_as(work: Work, name: str) -> None:
    """Give a run's first step to this agent, unless a deploy has taken away the way to it."""
    if name == work.agent.name or name not in _reachable(work):
        return
    work.require([f"agent:{name}"])
    loaded = work.agents[name]
    rules = rules_for(loaded, work.spec, work.store.settings, work.loaded.info.limits)
    rules = replace(rules, tells_of_finish=rules.tells_of_finish or work.rules.tells_of_finish)
    work.hand_to(loaded, rules)


def after_a_handoff(work: Work) -> None:
    """Put a model step under its new agent's rules. That agent may only lower the limits."""
    old, new = work.rules, rules_for(work.loaded, work.spec, work.store.settings)
    carried = {name: value for name, value in asdict(old.bounds).items() if value is not None}
    # The run's clock is set already.
    limits = lowest(carried, work.loaded.info.limits)
    limits["max_duration"] = old.bounds.max_duration
    rules = replace(
        new,
        version=old.version,
        bounds=Bounds(**limits),
        caps_descendants=old.caps_descendants or new.caps_descendants,
        tells_of_finish=old.tells_of_finish or new.tells_of_finish,
    )
    work.hand_to(work.loaded, rules)
    work.note(HandedOver(rules))


def _reachable(work: Work) -> set[str]:
    found, unseen = set(), list(work.agent.handoffs)
    while unseen:
        if (name := unseen.pop()) not in found:
            found.add(name)
            unseen += work.agents[name].agent.handoffs
    return found
