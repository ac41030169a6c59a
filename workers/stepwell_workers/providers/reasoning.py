"""Which of a conversation's reasoning may go back to the model that made it.

Claude binds its thinking to all that was sent before it: instructions, tools, messages and earlier
thinking. So each reply is stored with a digest of those, and a change shows before it is refused.
"""

import re
from collections.abc import Sequence
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from stepwell_shared.definitions.models import ModelError, ModelRequest
from stepwell_shared.records.messages import Message
from stepwell_workers.providers.api import Api

_BLAMED = re.compile(r"reasoning|thinking|signature|encrypted", re.IGNORECASE)
_BOUND = re.compile(r"different conversation", re.IGNORECASE)
_NEVER_TAKEN = re.compile(r"is unsupported|not permitted|unknown field|unrecognized", re.IGNORECASE)


class Reasoning:
    """One model's rules. Behind a gateway its id may say nothing, and its refusals teach them."""

    def __init__(self, api: Api) -> None:
        self._origin = api.origin
        self._is_bound = api.claude_version >= (5, 1)
        self._is_taken_back = True

    def chosen(self, request: ModelRequest) -> ModelRequest:
        """Return `request` without the reasoning that the model would refuse."""
        if not self._made_here(request.messages):
            return request
        kept: list[int] = []
        prefix = _Prefix(request)
        for index, message in enumerate(request.messages):
            if message.opaque and message.opaque.origin == self._origin:
                made_after = message.opaque.prefix
                if made_after == prefix.digest([]):
                    # All before it was left out when it was made, and must stay out.
                    kept = [index]
                elif not self._is_bound or made_after in ("", prefix.digest(kept)):
                    kept.append(index)
            prefix.add(message)
        return _keeping(request, kept if self._is_taken_back else [])

    def prefix_of_reply(self, sent: ModelRequest) -> str:
        prefix = _Prefix(sent)
        for message in sent.messages:
            prefix.add(message)
        return prefix.digest(self._made_here(sent.messages))

    def after_refusal(self, sent: ModelRequest, error: ModelError) -> ModelRequest | None:
        """Return the request with no reasoning at all, if that may cure `error`."""
        if not (_BLAMED.search(error.message) and self._made_here(sent.messages)):
            return None
        if _BOUND.search(error.message):
            self._is_bound = True
        elif _NEVER_TAKEN.search(error.message) and "messages" in error.message:
            self._is_taken_back = False
        return _keeping(sent, [])

    def _made_here(self, messages: Sequence[Message]) -> list[int]:
        return [
            index
            for index, message in enumerate(messages)
            if message.opaque and message.opaque.origin == self._origin
        ]


class _Prefix:
    def __init__(self, request: ModelRequest) -> None:
        offered = (request.instructions, request.tools, request.output_schema)
        self._hash = sha256(msgspec.json.encode(offered))

    def add(self, message: Message) -> None:
        said = (message.role, message.content, message.calls, message.call_id, message.is_error)
        self._hash.update(msgspec.json.encode(said + message.files))

    def digest(self, with_reasoning: list[int]) -> str:
        return sha256(self._hash.digest() + msgspec.json.encode(with_reasoning)).hexdigest()[:16]


def _keeping(request: ModelRequest, kept: list[int]) -> ModelRequest:
    messages = [
        replace(message, opaque=None) if message.opaque and index not in kept else message
        for index, message in enumerate(request.messages)
    ]
    return replace(request, messages=messages)
