"""The driver of an agent: ask the model, make the batch of calls that it asks for, and repeat."""

from msgspec.structs import replace

from stepwell_shared import ids
from stepwell_shared.definitions.limits import StopCondition
from stepwell_shared.machine import calls
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.drivers import model_calls, summaries
from stepwell_shared.machine.history import Entry, marked, no_answer
from stepwell_shared.machine.state import Call, Ending, Phase, Rules, Step, StepKind
from stepwell_shared.machine.unfinished import left_by
from stepwell_shared.records.messages import Message
from stepwell_shared.records.outcomes import RunError
from stepwell_shared.values import as_text, size_of

# What copying a message costs beside its bytes, so that many small ones make a long turn too.
_BYTES_FOR_A_MESSAGE = 1000


def open_run(draft: Draft, fact: f.Opened) -> None:
    draft.set(rules=fact.rules, agent=fact.rules.agent)
    draft.emit("run.started", agent=draft.run.current_agent, version=fact.rules.version)


def change_rules(draft: Draft, rules: Rules) -> None:
    if draft.rules.bounds.max_cost_micros is None:
        draft.do(e.Inherit(draft.run.cost))
    draft.set(rules=rules)


def keep_instructions(draft: Draft, fact: f.Instructed) -> None:
    draft.do(e.Keep("instructions", fact.agent, fact.text))


def keep_steering(draft: Draft, fact: f.Steered) -> None:
    run = draft.run
    if run.ending is None:
        draft.do(e.Keep("steering", fact.id, fact.text))
        unread = (fact.id, *run.steering) if fact.is_inherited else (*run.steering, fact.id)
        draft.set(steering=unread, times_steered=run.times_steered + 1)
        draft.emit("run.steered")


def take_steering(draft: Draft, fact: f.SteeringVetted) -> None:
    # The field stays, so that whoever sends the same message again finds that it came.
    draft.do(e.Keep("steering", fact.id, None))
    draft.set(steering=tuple(one for one in draft.run.steering if one != fact.id))
    if fact.text is not None:
        _append(draft, Message("user", fact.text, is_steering=True, files=fact.files))


def accept_input(draft: Draft, fact: f.InputAccepted) -> None:
    draft.set(has_input=True)
    if fact.rewritten:
        draft.do(e.Keep("input", "", fact.value))
    message, spec = fact.entry or Message("user", as_text(fact.value)), draft.run.spec
    _append(draft, marked(message, spec.session, spec.user_id))


def drop_files(draft: Draft, fact: f.FilesRefused) -> None:
    # A delegate's files are its root's, which may still use them.
    if not draft.run.spec.ancestors:
        draft.do(e.DropFiles(fact.ids))


def take_over(draft: Draft, fact: f.TakenOver) -> None:
    draft.drop(ids.FIRST_STEP)
    draft.set(
        iterations=fact.iterations,
        saw_stop_tool=fact.saw_stop_tool,
        turn_bytes=fact.turn_bytes,
        replaced_messages=fact.replaced_messages,
    )
    if fact.summary:
        summaries.keep(draft, fact.summary)
    for new in fact.calls:
        calls.open_call(draft, new)


def keep_reply(draft: Draft, reply: Message) -> None:
    draft.do(e.Keep("reply", "", reply))


def accept_batch(draft: Draft, fact: f.BatchVetted) -> None:
    model_calls.reset_stream(draft)
    total = draft.run.tool_calls + len(fact.calls)
    if total > (most := draft.rules.bounds.max_tool_calls):
        problem = f"{total} tool calls would pass the limit of {most}. Raise Limits.max_tool_calls."
        draft.halt(RunError("LIMIT_EXCEEDED", problem))
    if draft.run.ending:
        keep_reply(draft, fact.message)
    for vetted in fact.calls:
        if vetted.error and draft.rules.fails_on_tool_error:
            draft.halt(calls.failure(vetted.call, vetted.error))
    if draft.run.ending:
        return
    draft.set(tool_calls=total)
    _append(draft, fact.message)
    for position, (asked, vetted) in enumerate(zip(fact.message.calls, fact.calls, strict=True), 1):
        name = ids.call_step(draft.run.iterations, position)
        calls.open_call(draft, f.NewCall(name, asked.arguments, vetted))


def accept_answer(draft: Draft, fact: f.Answered) -> None:
    if draft.run.ending:
        return
    _append(draft, fact.message)
    if draft.run.steering:
        model_calls.reset_stream(draft)
        draft.set(overtaken_answers=draft.run.overtaken_answers + 1)
    else:
        draft.output = fact.output
        draft.set(ending=Ending("succeeded"))


def refuse_answer(draft: Draft, fact: f.AnswerInvalid) -> None:
    model_calls.reset_stream(draft)
    if draft.run.invalid_answers >= draft.rules.output_retries:
        problem = f"the answer doesn't fit the agent's output: {fact.problem}"
        draft.halt(RunError("INVALID_OUTPUT", f"{problem} Raise output_retries to ask again."))
        return
    draft.set(invalid_answers=draft.run.invalid_answers + 1)
    _append(draft, fact.message)
    correction = f"That answer is invalid: {fact.problem} Answer again, in the form asked for."
    _append(draft, Message("user", correction, is_error=True))


def advance(draft: Draft) -> None:
    if own := [(name, call) for name, call in draft.run.calls.items() if not call.handoff]:
        _start_next_calls(draft, own)
        return
    if draft.run.calls:
        _hand_over(draft)
    if draft.run.ending is None:
        _ask_the_model(draft)


def take_result(draft: Draft, call: Call, result: f.CallReturned) -> None:
    if result.code and draft.rules.fails_on_tool_error:
        draft.halt(calls.failure(call, RunError(result.code, result.content)))
    fields = (result.content, (), draft.run.spec.call_id(result.step), call.tool, result.is_error)
    # Any other failure is the model's to deal with, also after a resume.
    if (draft.run.ending or call.delegate) and (unfinished := left_by(draft.id, call, result)):
        _append(draft, Entry("tool", *fields, unfinished=unfinished))
    else:
        _append(draft, Message("tool", *fields, files=result.files))
    if not result.is_error and StopCondition("tool", call.tool) in draft.rules.stop_when:
        draft.set(saw_stop_tool=True)


def abandon(draft: Draft) -> None:
    for name in _own_steps(draft):
        if draft.run.steps[name].started:
            model_calls.emit_failure(draft, name, "cancelled", "the run ended", f.Bill(None))
            if draft.run.steps[name].kind == StepKind.MODEL:
                model_calls.note_reach(draft, True)
        draft.drop(name)


def _own_steps(draft: Draft) -> list[str]:
    iteration = draft.run.iterations + 1
    names = ids.model_step(iteration), ids.summary_step(iteration)
    return [name for name in names if name in draft.run.steps]


def close(draft: Draft) -> None:
    ending = draft.run.ending
    if draft.run.has_input and ending and ending.status != "succeeded":
        # Some providers refuse a history in which a user's message follows anything else.
        _append(draft, no_answer(ending, draft.now))


def _append(draft: Draft, message: Message) -> None:
    if message.agent != draft.run.agent:
        message = replace(message, agent=draft.run.agent)
    if message.summary:
        draft.do(e.Discard("summary", ""))
        draft.set(has_new_summary=False)
    draft.do(e.Append(message))
    if draft.run.spec.session:
        draft.set(turn_bytes=draft.run.turn_bytes + bytes_to_copy(message))


def bytes_to_copy(message: Message) -> int:
    return size_of(message) + _BYTES_FOR_A_MESSAGE


def _start_next_calls(draft: Draft, own: list[tuple[str, Call]]) -> None:
    """Enqueue the first unfinished call, with its neighbours if they may all run side by side."""
    for position, (name, call) in enumerate(own):
        if position and not call.side_by_side:
            return
        if call.phase == Phase.PLANNED:
            calls.enqueue(draft, name)
        if not call.side_by_side:
            return


def _hand_over(draft: Draft) -> None:
    """Make a batch's first transfer, once all else that the agent asked for with it is done."""
    before = draft.run.current_agent
    for position, (name, call) in enumerate(draft.run.calls.items()):
        if position:
            content = f"The conversation has gone to {draft.run.current_agent!r} already."
        else:
            draft.set(agent="" if call.handoff == draft.run.spec.agent else call.handoff)
            content = (
                f"Agent {before!r} has handed this conversation over to you, {call.handoff!r}."
            )
        calls.finish(draft, f.CallReturned(name, content, is_error=bool(position)))
    if draft.run.current_agent != before:
        draft.emit("agent.changed", agent=draft.run.current_agent, previous=before)


def _ask_the_model(draft: Draft) -> None:
    run = draft.run
    if run.steps and _own_steps(draft):
        return
    if _should_stop(draft) and not run.steering:
        draft.set(ending=Ending("stopped"))
    elif run.iterations >= draft.rules.bounds.max_iterations + run.overtaken_answers:
        problem = f"no answer after {run.iterations} model calls. Raise Limits.max_iterations."
        draft.halt(RunError("LIMIT_EXCEEDED", problem))
    else:
        draft.enqueue(ids.model_step(run.iterations + 1), Step(StepKind.MODEL))


def _should_stop(draft: Draft) -> bool:
    counts = {"tool_calls": draft.run.tool_calls, "steps": draft.run.iterations}
    return draft.run.saw_stop_tool or any(
        isinstance(condition.value, int) and counts[condition.kind] >= condition.value
        for condition in draft.rules.stop_when
    )
