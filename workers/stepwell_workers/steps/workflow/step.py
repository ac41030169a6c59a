"""A workflow's step: give its code what is new, and report what the code asks for."""

import logging
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec
from msgspec.structs import replace

from stepwell_broker.leases.lease import LeaseLost
from stepwell_broker.runs.branches import FlowNews
from stepwell_broker.runs.records import decode_entry, stored_transcript
from stepwell_shared.errors import StepwellError
from stepwell_shared.files.file import noting_files
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.history import Entry, Issue
from stepwell_shared.machine.state import Workflow
from stepwell_shared.values import BadValue, to_json
from stepwell_workers.steps.files import keep_files
from stepwell_workers.steps.model.opening import open_run
from stepwell_workers.steps.screening import guard, run_hook, unquoted
from stepwell_workers.steps.work import Halted, Work
from stepwell_workers.steps.workflow.issuing import issue
from stepwell_workers.steps.workflow.news import halts_in, taken_in
from stepwell_workers.telemetry.secrets import scrub
from stepwell_workers.user_code import threads
from stepwell_workers.user_code.tool_calls import bounded
from stepwell_workers.workflows import running
from stepwell_workers.workflows.cache import Suspended, WorkflowCache
from stepwell_workers.workflows.files import StoreAway
from stepwell_workers.workflows.replay import Diverged, Outdated, Replay
from stepwell_workers.workflows.runtime import flow_context, new_replay

log = logging.getLogger(__name__)

MOST_HISTORY_BYTES = 256 * 1024 * 1024
_LONGEST_ERROR, _LONGEST_TRACE = 2000, 32_000


def do_flow_step(work: Work, cache: WorkflowCache) -> None:
    run, run_id = work.lease.run, work.spec.id
    flow, cached = run.workflow or Workflow(), cache.take(run_id)
    start = min(flow.read, cached.replay.position - 1) if cached else flow.read
    if run.has_input:
        news = work.lease.news(start)
    elif work.spec.session:
        raise Halted("INVALID_INPUT", "a workflow has no sessions. Submit it with no session_id.")
    else:
        news = FlowNews(f.Branches(), (), [msgspec.json.encode(open_run(work))])
    unread = [decode_entry(entry) for entry in news.entries[flow.read - start :]]
    fact, halts = taken_in(work.lease, news, unread), halts_in(unread)
    if halts or not (flow.has_more or any(entry.issue is None for entry in unread)):
        if cached:
            cache.put(run_id, cached)
        work.finish(*halts, fact)
        return
    with explained():
        try:
            suspended, failure = _catch_up(work, cached, start, news.entries, flow)
        except Outdated:
            # In a deploy, another worker has the code that took the change.
            now, grace = work.store.now(), work.store.settings.timing.deploy_grace
            since = work.lease.step.unserved_since or now
            if now - since >= grace * 1000:
                raise
            work.finish(f.Deferred(work.name, random.uniform(0.5, 1), unserved_since=since))
            return
        try:
            facts = _decided(work, suspended, failure, fact)
        finally:
            if suspended.replay.is_over:
                running.discard(work.agent, suspended.replay)
            else:
                # Before the commit, after which this worker may be given the next step at once.
                cache.put(run_id, suspended)
    work.finish(*facts)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Diverged as diverged:
        cure = "Bring back the old code, or keep it behind flow.changed(name), and resume the run."
        problem = f"the workflow's code has changed, or is not deterministic: {diverged}"
        raise Halted("DEFINITION_CHANGED", f"{problem} {cure}") from None
    except StepwellError as error:
        if error.code != "TIMEOUT":
            raise
        raise Halted(error.code, error.message) from None


def _catch_up(
    work: Work, cached: Suspended | None, start: int, entries: Sequence[bytes], flow: Workflow
) -> tuple[Suspended, running.Failure | None]:
    if cached:
        seen = cached.replay.position - start
        # A failover may have taken back entries, or a commit with the code's own choices failed.
        if entries[seen - 1 : seen] == [cached.last_entry]:
            new = entries[seen:]
            with suppress(Diverged, StoreAway):
                if found := _feed(work, cached, new, flow.fed):
                    return found
        running.discard(work.agent, cached.replay)
    if start:
        entries = [*stored_transcript(work.store, work.spec.id, 0, start), *entries]
    if len(entries) < flow.read:
        # A failover took back history, and so this claim. A replay of the rest must not be cached.
        raise LeaseLost
    cold = Suspended(work.agent, new_replay(work.agent, flow_context(work.spec)), 0, b"")
    try:
        found = _feed(work, cold, entries, flow.fed)
    except (Diverged, StoreAway):
        running.discard(work.agent, cold.replay)
        raise
    assert found
    return found


def _feed(
    work: Work, suspended: Suspended, stored: Sequence[bytes], fed: int
) -> tuple[Suspended, running.Failure | None] | None:
    """Return None if the replay has made a choice that the history doesn't record."""
    entries, size = [*map(decode_entry, stored)], suspended.size + sum(map(len, stored))
    recorded = {name for entry in entries if entry.issue for name in entry.issue.changes}
    if not recorded.issuperset(suspended.replay.new_changes):
        return None
    if size > MOST_HISTORY_BYTES:
        problem = f"the workflow's arguments and results are over {MOST_HISTORY_BYTES:,} bytes."
        raise Halted("LIMIT_EXCEEDED", f"{problem} Pass references to large values, or split it.")
    failure = running.feed(work.agent, suspended.replay, entries, fed)
    last = stored[-1] if stored else suspended.last_entry
    return suspended._replace(size=size, last_entry=last), failure


def _decided(
    work: Work, suspended: Suspended, failure: running.Failure | None, fact: f.FlowAdvanced
) -> list[f.Fact]:
    replay = suspended.replay
    if replay.is_over and replay.doubts:
        fed = fact.fed if failure else replay.fed
        return [issue(work, replay, replace(fact, fed=fed, wake_at=None))]
    if failure:
        return _failed(work, replay, failure, fact)
    fact = replace(fact, fed=replay.fed, wake_at=replay.wake_at)
    if replay.is_over:
        if changes := tuple(replay.new_changes):
            fact = replace(fact, entry=Entry("assistant", issue=Issue(fact.fed, changes=changes)))
        return [replace(fact, has_returned=True, output=_output(work, replay))]
    if not (replay.unissued or fact.branches.open or fact.wake_at):
        problem = "the workflow waits for something that can never come: it has no call under way."
        raise Halted("WORKFLOW_FAILED", f"{problem} Look for a lock, an event or a queue in it.")
    return [issue(work, replay, fact)]


def _failed(
    work: Work, replay: Replay, failure: running.Failure, fact: f.FlowAdvanced
) -> list[f.Fact]:
    raised, is_guarded = failure.raised, bool(work.agent.output_guards)
    trace = scrub(raised.frames if is_guarded else raised.trace or raised.frames)[-_LONGEST_TRACE:]
    log.error("Workflow %s raised:\n%s", work.agent.name, trace)
    problem = f"the workflow raised {scrub(failure.words)[:_LONGEST_ERROR].rstrip('.')}."
    entry = Entry("assistant", issue=Issue(replay.fed, uncaught=failure.uncaught))
    # `fed` stays, so that mended code may take a new path from where this step began.
    return [f.Halt("WORKFLOW_FAILED", problem), replace(fact, entry=entry, trace=trace)]


def _output(work: Work, replay: Replay) -> object:
    agent, main = work.agent, replay.main
    assert main
    try:
        with noting_files() as noted:
            value = threads.run_validators(lambda: agent.output.validate(main.result()))
            value = guard(work, agent.output_guards, value, agent.output, "output")
            stored = bounded(agent.output.dump(value), work.bounds.max_output_bytes)
        named = to_json(stored) if noted else ""
        keep_files(work, [file for file in noted.values() if file.id in named])
    except BadValue as problem:
        fault = unquoted(problem, agent.output) if agent.output_guards else problem
        raise Halted("INVALID_OUTPUT", f"what the workflow returned is invalid: {fault}") from None
    run_hook(work, "before_output", output=value)
    return stored
