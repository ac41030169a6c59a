"""A model that follows a script."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from stepwell_shared.definitions.agent_options import TRANSFER
from stepwell_shared.definitions.models import (
    ModelAdapter,
    ModelError,
    ModelReply,
    ModelRequest,
    OnText,
)
from stepwell_shared.errors import invalid_config
from stepwell_shared.machine.history import unanswered_as
from stepwell_shared.money import check_micros
from stepwell_shared.records.messages import Message, ToolCall
from stepwell_shared.values import as_text, plain

_CHUNK = 8


def scripted_model(
    steps: Iterable[Any],
    *,
    id: str = "scripted",
    cost_micros: int = 0,
    max_call_cost_micros: int | None = None,
) -> ModelAdapter:
    """Return a model whose replies are `steps`, in order.

    It finds its place by counting the replies since any handoff, so it works on any worker.

    Args:
        steps: Each is text or a typed value (the answer), a `ToolCall` or a list of them, a
            `ModelReply`, a `ModelError` to raise, or a function of the `ModelRequest` that returns
            one of those.
        id: Its name in events, and in the permission `model:<id>`.
        cost_micros: What each reply costs, unless it is a `ModelReply` that gives its own cost.
        max_call_cost_micros: Reserved before each call. None is `cost_micros`.
    """
    if isinstance(steps, str | bytes) or not (script := tuple(steps)):
        raise invalid_config("scripted_model", 'give a list of steps, such as ["Hello."].')
    check_micros("scripted_model: cost_micros", cost_micros)
    ceiling = cost_micros if max_call_cost_micros is None else max_call_cost_micros
    return _Scripted(script, id, cost_micros, ceiling)


@dataclass(frozen=True, eq=False)
class _Scripted:
    script: tuple[Any, ...]
    id: str
    cost_micros: int
    max_call_cost_micros: int
    capabilities: frozenset[str] = frozenset({"tools", "images", "pdfs"})

    def generate(self, request: ModelRequest) -> ModelReply:
        place = self._place(request.messages)
        if place >= len(self.script):
            problem = f"its script has {len(self.script)} steps, and the run needs more"
            raise ModelError("rejected", problem, billed=False)
        step = self.script[place]
        reply = _reply(step(request) if callable(step) else step)
        return replace(reply, cost_micros=self.cost_micros) if reply.cost_micros is None else reply

    def stream(self, request: ModelRequest, on_text: OnText) -> ModelReply:
        reply = self.generate(request)
        for start in range(0, len(reply.text), _CHUNK):
            on_text(reply.text[start : start + _CHUNK])
        return reply

    def _place(self, messages: Sequence[Message]) -> int:
        place = 0
        for message in messages:
            is_a_handoff = message.name.startswith(TRANSFER) and not message.is_error
            if is_a_handoff or (message.opens_turn and place >= len(self.script)):
                place = 0
            elif message.role == "assistant" and not unanswered_as(message):
                place += 1
        return place


def _reply(step: Any) -> ModelReply:
    match step:
        case ModelReply():
            return step
        case ModelError():
            # A new one each time, or its traceback would grow with every raise.
            fresh = ModelError(step.reason, step.message)
            vars(fresh).update(vars(step))
            raise fresh
        case ToolCall():
            return ModelReply(calls=[step])
        case [ToolCall(), *_]:
            return ModelReply(calls=list(step))
    return ModelReply(as_text(plain(step)))
