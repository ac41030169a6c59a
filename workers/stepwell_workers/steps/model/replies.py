"""What a model's reply comes to: an answer, or a batch of calls that is vetted as a whole."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from stepwell_shared import ids
from stepwell_shared.definitions.limits import MAX_BATCH
from stepwell_shared.definitions.models import ModelReply
from stepwell_shared.files.file import noting_files
from stepwell_shared.machine import facts as f
from stepwell_shared.records.messages import Message, ToolCall
from stepwell_shared.values import BadValue, as_text, size_of
from stepwell_workers.providers.wrappings import bare_answer
from stepwell_workers.steps import spending
from stepwell_workers.steps.calls.vetting import vet
from stepwell_workers.steps.files import keep_files
from stepwell_workers.steps.model.repairs import with_text_parsed
from stepwell_workers.steps.model.window.history import check_storable
from stepwell_workers.steps.screening import (
    guard,
    run_hook,
    unquoted,
)
from stepwell_workers.steps.work import Halted, Work


def judge(work: Work, reply: ModelReply, cost: int, handed_on: dict[str, Any]) -> f.Fact:
    """`handed_on` are the fields in which the reply's message tells later steps of this one."""
    if reply.truncated:
        problem = f"the model's reply was cut off at {work.bounds.max_output_tokens:,} tokens."
        raise Halted("LIMIT_EXCEEDED", f"{problem} Raise Limits.max_output_tokens.")
    if len(reply.calls) > MAX_BATCH:
        problem = f"the model asked for {len(reply.calls):,} calls at once."
        raise Halted("LIMIT_EXCEEDED", f"{problem} Instruct it to keep to {MAX_BATCH}.")
    _check_size(work, size_of(reply.text) + sum(size_of(call.arguments) for call in reply.calls))
    fact = _batch(work, reply, cost) if reply.calls else _answer(work, reply)
    if handed_on:
        fact = replace(fact, message=replace(fact.message, **handed_on))
    check_storable(work, fact.message)
    return fact


def _answer(work: Work, reply: ModelReply) -> f.Answered | f.AnswerInvalid:
    agent, shape = work.agent, work.agent.output
    message = Message("assistant", reply.text, opaque=reply.opaque)
    try:
        value = _typed(work, reply.text) if agent.output_json_schema else shape.validate(reply.text)
        value = guard(work, agent.output_guards, value, shape, "output")
        with noting_files() as noted:
            stored = shape.dump(value)
        keep_files(work, noted.values())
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
    iteration = work.lease.run.iterations + 1
    calls = tuple(
        replace(_repaired(work, call), id=work.spec.call_id(ids.call_step(iteration, position)))
        for position, call in enumerate(reply.calls, 1)
    )
    message = Message("assistant", reply.text, calls, opaque=reply.opaque)
    try:
        return vet_batch(work, message, cost)
    except Halted:
        work.note(f.ReplyKept(message))
        raise


def vet_batch(work: Work, message: Message, unsettled: int) -> f.BatchVetted:
    tools, vetted = work.loaded.tools, tuple(vet(work, call) for call in message.calls)
    runnable = [tools[one.call.tool] for one in vetted if not one.error and one.call.tool in tools]
    ceiling = sum(tool.max_call_cost_micros for tool in runnable)
    paid = ", ".join(sorted({tool.name for tool in runnable if tool.max_call_cost_micros}))
    spending.check_affordable(work, f"the batch that calls {paid}", ceiling, unsettled)
    calls = (
        replace(one, arguments={}) if isinstance(one.arguments, str) else one
        for one in message.calls
    )
    return f.BatchVetted(replace(message, calls=tuple(calls)), vetted)


def _check_size(work: Work, size: int) -> None:
    if size > (most := work.bounds.max_output_bytes):
        problem = f"the model's reply is over {most:,} bytes."
        raise Halted("LIMIT_EXCEEDED", f"{problem} Raise Limits.max_output_bytes.")
