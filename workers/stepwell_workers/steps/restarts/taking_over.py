"""Taking over an earlier run's history, whichever kind of driver wrote it."""

from stepwell_broker.runs.lineage import count_descendants, run_with_the_history
from stepwell_broker.runs.records import read_kept, read_run, stored_transcript
from stepwell_broker.sessions.stores import SessionStore
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import Run
from stepwell_workers.steps.model.handoffs import open_as
from stepwell_workers.steps.restarts import agents, workflows
from stepwell_workers.steps.work import Halted, Work


def take_over(work: Work, sessions: SessionStore) -> bool:
    """Return False if there is no history, so that the run begins as any other does."""
    source, at = _source(work)
    if unread := _unread_steering(work):
        work.finish(*unread, f.Deferred(work.name))
        return True
    if source is None:
        return False
    stored = stored_transcript(work.store, source.spec.id)
    if not (source.workflow or work.rules.is_workflow):
        open_as(work, source.agent if at is None else agents.agent_at(source, stored, at))
    work.note(f.Opened(work.rules))
    if source.rules and source.rules.is_workflow != work.rules.is_workflow:
        raise other_kind(work)
    fact = f.TakenOver()
    if at is None:
        born = count_descendants(work.store, source.spec.id)
        fact = f.TakenOver(
            descendants=born, tool_calls=source.tool_calls, has_written=source.has_written
        )
    if work.rules.is_workflow:
        history, facts = workflows.restart(work, source, stored, at, fact)
    elif at is None:
        history, facts = agents.resume(work, sessions, source, stored, fact)
    else:
        history, facts = agents.fork(work, sessions, source, stored, at)
    work.lease.copy_history(history)
    work.finish(*facts)
    return True


def other_kind(work: Work) -> Halted:
    now, was = ("a workflow", "a model") if work.agent.workflow else ("driven by a model", "code")
    problem = f"agent {work.agent.name!r} is now {now}, and {was} drove this run."
    return Halted("DEFINITION_CHANGED", f"{problem} Submit a new run.")


def _unread_steering(work: Work) -> list[f.Steered]:
    """Return, newest first, what was said to the runs that it resumes, and is not here yet."""
    found: dict[str, f.Steered] = {}
    run = work.lease.run
    while run.spec.resumes and not run.has_input:
        run = read_run(work.store, run.spec.resumes.run_id)
        for id in reversed(run.steering):
            if id not in found and id not in work.lease.run.steering:
                text = read_kept(work.store, run.spec.id, "steering", id)
                found[id] = f.Steered(id, text, is_inherited=True)
    return [*found.values()]


def _source(work: Work) -> tuple[Run | None, str | None]:
    """Return the run whose history it is, and the step at which it is forked, if it is."""
    store, spec = work.store, work.spec
    try:
        if spec.resumes and (
            run := run_with_the_history(store, read_run(store, spec.resumes.run_id))
        ):
            return run, None
        if spec.forks:
            return read_run(store, spec.forks.run_id), spec.forks.step
    except StepwellError as error:
        if error.code != "NOT_FOUND":
            raise
        raise Halted("NOT_FOUND", "the run that it goes on from is past its retention.") from None
    return None, None
