"""What an agent's resume or fork begins with: the messages that stand, and the calls left."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from stepwell_broker.runs.lineage import fork_index, replies_in
from stepwell_broker.runs.records import decode_entry, decode_message, read_kept, read_run
from stepwell_broker.sessions.opening import store_of
from stepwell_broker.sessions.stores import SessionStore
from stepwell_shared import ids
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.drivers.agent_loop import bytes_to_copy
from stepwell_shared.machine.state import NewSummary, Run
from stepwell_shared.records.messages import Message, window
from stepwell_workers.steps.calls.vetting import vet, vet_unfinished
from stepwell_workers.steps.model.replies import vet_batch
from stepwell_workers.steps.model.window.history import session_tail
from stepwell_workers.steps.work import Work

Beginning = tuple[list[bytes], list[f.Fact]]

_MESSAGES_AT_ONCE = 1000


def resume(
    work: Work, sessions: SessionStore, source: Run, stored: Sequence[bytes], fact: f.TakenOver
) -> Beginning:
    # The last entry only says that there was no answer.
    history = [*map(decode_entry, stored[:-1])]
    replies = replies_in(history)
    reply = msgspec.convert(read_kept(work.store, source.spec.id, "reply"), Message | None)
    calls, left = [], {}
    if replies and not reply:
        # The model has seen none of its last batch's results, so those may still be changed.
        left = {one.call_id: one.unfinished for one in history[replies[-1] :] if one.unfinished}
        for position, asked in enumerate(history[replies[-1]].calls, 1):
            if asked.id in left:
                step = ids.call_step(len(replies), position)
                vetted = vet_unfinished(work, step, asked, left[asked.id])
                calls.append(f.NewCall(step, asked.arguments, vetted))
    standing = [
        (raw, one) for raw, one in zip(stored, history, strict=False) if one.call_id not in left
    ]
    iterations = len(replies) + bool(reply)
    fact = replace(
        fact, iterations=iterations, saw_stop_tool=source.saw_stop_tool, calls=tuple(calls)
    )
    if source.has_new_summary:
        summary = msgspec.convert(read_kept(work.store, source.spec.id, "summary"), NewSummary)
        fact = replace(fact, summary=summary)
    if session := work.spec.session:
        tail = session_tail(work, sessions, session, len(stored))
        is_there = (
            len(tail) == len(stored)
            and tail[-1] == decode_message(stored[-1])
            and tail[0].opens_turn
        )
        size = sum(bytes_to_copy(one) for _, one in standing)
        fact = replace(fact, turn_bytes=size, replaced_messages=len(stored) if is_there else 0)
    return [raw for raw, _ in standing], [fact, *([vet_batch(work, reply, 0)] if reply else [])]


def agent_at(source: Run, stored: Sequence[bytes], step: str) -> str:
    """Return the agent that had been handed the run by then, if one had."""
    history = [*map(decode_entry, stored)]
    return history[fork_index(source, history, step) - step.startswith("m")].agent


def fork(
    work: Work, sessions: SessionStore, source: Run, stored: Sequence[bytes], at: str
) -> Beginning:
    history, turn = [*map(decode_entry, stored)], [*map(decode_message, stored)]
    index = fork_index(source, history, at)
    messages, calls = turn[:index], []
    if at.startswith("t"):
        iteration, first_anew = ids.place_of_call(at)
        results = {one.call_id: one for one in history[index:] if not one.unfinished}
        asked, answered = [], []
        for position, call in enumerate(turn[index].calls, 1):
            step = ids.call_step(iteration, position)
            asked.append(replace(call, id=work.spec.call_id(step)))
            if position < first_anew and (result := results.get(call.id)):
                answered.append(replace(result, call_id=asked[-1].id))
            else:
                calls.append(f.NewCall(step, call.arguments, vet(work, call)))
        messages += [replace(turn[index], calls=tuple(asked)), *answered]
    own = [messages[place] for place in replies_in(history) if place < len(messages)]
    replies = [one for one in own if one.role == "assistant"]
    fact = f.TakenOver(len(replies), sum(len(one.calls) for one in replies), calls=tuple(calls))
    earlier = _earlier_turns(work, sessions, source, turn, index)
    return [msgspec.json.encode(one) for one in (*earlier, *messages)], [fact]


def _earlier_turns(
    work: Work, sessions: SessionStore, source: Run, turn: list[Message], index: int
) -> Sequence[Message]:
    """Return the turns of its session that the model had been sent before this one."""
    if (session := source.spec.session) is None:
        return []
    kept = store_of(work.store, session, sessions)
    page = kept.page(session, None, _MESSAGES_AT_ONCE)
    messages = list(page.items)
    while page.next:
        page = kept.page(session, page.next, _MESSAGES_AT_ONCE)
        messages += page.items
    if not source.ended and (latest := read_run(work.store, source.spec.id)).ended:
        # Its own turn may or may not be among those messages.
        return _earlier_turns(work, sessions, latest, turn, index)
    starts = [place for place, one in reversed([*enumerate(messages)]) if one == turn[0]]
    # A turn that was resumed is in the session only as far as its resume kept it.
    sought = [turn, turn[:index]] if source.ended else []
    found = (
        start for part in sought for start in starts if messages[start : start + len(part)] == part
    )
    end = next(found, 0 if source.ended else len(messages) - source.replaced_messages)
    cap = work.memory.max_session_messages
    return window([*messages[:end], *turn[:index]], cap)[:-index]
