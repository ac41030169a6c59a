"""What a model's reply comes to: an answer, or a batch of calls that is vetted as a whole."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from stepwell_shared import ids
from stepwell_shared.definitions.limits import MAX_BATCH
from stepwell_shared.definitions.models import ModelReply
from stepwell_shared.errors import suggest
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import Call
from stepwell_shared.records.messages import Message, ToolCall
from stepwell_shared.records.outcomes import RunError
from stepwell_shared.settings import DEFAULT_QUEUE
from stepwell_shared.values import BadValue, as_text, size_of
from stepwell_workers.providers.wrappings import bare_answer
from stepwell_workers.steps import spending
from stepwell_workers.steps.model.history import check_storable
from stepwell_workers.steps.model.repairs import with_text_parsed
from stepwell_workers.steps.screening import (
    NoRule,
    approval_rule,
    guard,
    needs_approval,
    run_hook,
    unquoted,
)
from stepwell_workers.steps.work import Halted, Work


def judge(work: Work, reply: ModelReply, cost: int, fitted: dict[str, int] | None) -> f.Fact:
    if reply.truncated:
        problem = f"the model's reply was cut off at {work.bounds.max_output_tokens:,} tokens."
        raise Halted("LIMIT_EXCEEDED", f"{problem} Raise Limits.max_output_tokens.")
    if len(reply.calls) > MAX_BATCH:
        problem = f"the model asked for {len(reply.calls):,} calls at once."
        raise Halted("LIMIT_EXCEEDED", f"{problem} Instruct it to keep to {MAX_BATCH}.")
    _check_size(work, size_of(reply.text) + sum(size_of(call.arguments) for call in reply.calls))
    fact = _batch(work, reply, cost) if reply.calls else _answer(work, reply)
    if fitted:
        fact = replace(fact, message=replace(fact.message, fitted=fitted))
    check_storable(work, fact.message)
    return fact


def _answer(work: Work, reply: ModelReply) -> f.Answered | f.AnswerInvalid:
    agent, shape = work.agent, work.agent.output
    message = Message("assistant", reply.text, opaque=reply.opaque)
    try:
        value = _typed(work, reply.text) if agent.output_json_schema else shape.validate(reply.text)
        value = guard(work, agent.output_guards, value, shape, "output")
        stored = shape.dump(value)
    except BadValue as problem:
        if not agent.output_guards:
            return f.AnswerInvalid(message, str(problem))
        message = Message("assistant", "[An invalid answer, which no guard has passed.]")
        return f.AnswerInvalid(message, unquoted(problem, shape))
    if agent.output_guards:
        # The raw reply may hold more than the guards were shown.
        message = Message("assistant", as_text(stored))
        _check_size(work, size_of(stored))
    run_hook(work, "before_output", output=value)
    return f.Answered(message, stored)


def _typed(work: Work, text: str) -> object:
    shape, answer = work.agent.output, bare_answer(text)
    try:
        return shape.parse(answer)
    except BadValue:
        with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
            given = msgspec.json.decode(answer)
            if (parsed := with_text_parsed(given, work.agent.output_json_schema or {})) != given:
                return shape.load(parsed)
        raise


def _repaired(work: Work, asked: ToolCall) -> ToolCall:
    loaded, given = work.loaded, asked.arguments
    tool, delegate_tool = loaded.tools.get(asked.name), loaded.delegate_tools.get(asked.name)
    if isinstance(given, str) or (callee := tool or delegate_tool) is None:
        return asked
    if (parsed := with_text_parsed(given, callee.spec.input_schema)) == given:
        return asked
    # A validator of the tool's may take the text as it is.
    with suppress(BadValue):
        if tool:
            tool.parameters.input.load(given)
        elif delegate_tool:
            delegate_tool.input_from(given)
        return asked
    return replace(asked, arguments=parsed)


def _batch(work: Work, reply: ModelReply, cost: int) -> f.BatchVetted:
    tools, iteration = work.loaded.tools, work.lease.run.iterations + 1
    asked = [_repaired(work, call) for call in reply.calls]
    vetted = tuple(_vet(work, call) for call in asked)
    runnable = [tools[one.call.tool] for one in vetted if not (one.error or one.call.delegate)]
    ceiling = sum(tool.max_call_cost_micros for tool in runnable)
    paid = ", ".join(sorted({tool.name for tool in runnable if tool.max_call_cost_micros}))
    spending.check_affordable(work, f"the batch that calls {paid}", ceiling, cost)
    calls = tuple(
        ToolCall(
            call.name,
            call.arguments if isinstance(call.arguments, dict) else {},
            ids.call_id(work.spec.id, ids.call_step(iteration, position)),
        )
        for position, call in enumerate(asked, 1)
    )
    return f.BatchVetted(Message("assistant", reply.text, calls, opaque=reply.opaque), vetted)


def _vet(work: Work, asked: ToolCall) -> f.VettedCall:
    loaded, parallel = work.loaded, work.agent.parallel_tools
    tool, delegate_tool = loaded.tools.get(asked.name), loaded.delegate_tools.get(asked.name)
    if (callee := tool or delegate_tool) is None:
        known = [spec.name for spec in loaded.specs]
        problem = f"There is no tool {asked.name!r}.{suggest(asked.name, known)}"
        return f.VettedCall(Call(asked.name), error=RunError("NOT_FOUND", problem))
    work.require(callee.grants)
    try:
        if isinstance(asked.arguments, str):
            raise BadValue("they are not a JSON object.")
        if delegate_tool:
            delegate_tool.input_from(asked.arguments)
            name = delegate_tool.delegate.name
            return f.VettedCall(Call(asked.name, delegate=name, side_by_side=parallel))
        assert tool
        value = tool.parameters.input.load(asked.arguments)
    except BadValue as problem:
        error = RunError("INVALID_INPUT", f"Invalid arguments: {problem}")
        return f.VettedCall(Call(asked.name), error=error)
    try:
        rule = approval_rule(tool, value)
    except NoRule as problem:
        return f.VettedCall(Call(asked.name), error=RunError("TOOL_FAILED", str(problem)))
    side_by_side = parallel and tool.effects in ("none", "read")
    call = Call(
        tool.name, tool.version, None, tool.queue or DEFAULT_QUEUE, side_by_side, approvers=rule
    )
    return f.VettedCall(call, needs_approval=needs_approval(tool, value))


def _check_size(work: Work, size: int) -> None:
    if size > (most := work.bounds.max_output_bytes):
        problem = f"the model's reply is over {most:,} bytes."
        raise Halted("LIMIT_EXCEEDED", f"{problem} Raise Limits.max_output_bytes.")
