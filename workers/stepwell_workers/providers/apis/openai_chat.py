"""OpenAI's Chat Completions API, and the many servers that nearly speak it."""

import re
from collections.abc import Iterable, Sequence
from hashlib import sha256
from itertools import pairwise

from stepwell_shared.definitions.models import Model, ModelRequest, OnText, ToolSpec
from stepwell_shared.records.files import FileInfo
from stepwell_shared.records.messages import Message
from stepwell_shared.settings import Provider
from stepwell_shared.values import as_text
from stepwell_workers.providers import attachments, schemas
from stepwell_workers.providers.api import Api, Family, OnArguments
from stepwell_workers.providers.apis.chat_reply import ChatReply
from stepwell_workers.providers.failures.errors import cut_off
from stepwell_workers.providers.names import ToolNames
from stepwell_workers.providers.parts import (
    EMPTY,
    Call,
    Completion,
    Json,
    Kept,
    Text,
    filled,
    replay,
)

# Gemini refuses a call without a signature, and takes this one for calls that it did not make.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class OpenAIChat(Api):
    path = "/chat/completions"
    schema_field = ("response_format",)

    def __init__(self, model: Model, provider: Provider) -> None:
        super().__init__(model, provider)
        # Elsewhere the older field is the safe one: a server may ignore a cap that it doesn't know.
        needs_newer = re.match(r"(.*openai\.)?(gpt-[5-9]|o\d)", model.id)
        is_openai = self.vendor == "openai" or needs_newer
        usual = "max_completion_tokens" if is_openai else "max_tokens"
        self._cap_field = provider.output_cap_field or usual
        self._is_mistral = self.family == "mistral"

    def tool_fields(self, tools: Sequence[ToolSpec]) -> Json:
        return {"tools": [{"type": "function", "function": function(tool)} for tool in tools]}

    def schema_format(self, schema: Json) -> Json | None:
        named = named_schema(schema, self.family)
        return named and {"type": "json_schema", "json_schema": named}

    def conversation(self, request: ModelRequest, names: ToolNames, stream: bool) -> Json:
        messages: list[Json] = []
        if request.instructions:
            messages.append({"role": "system", "content": request.instructions})
        # A result can only be text, so a batch's files follow it in a user's message.
        files: list[Json] = []
        for message, following in pairwise([*request.messages, None]):
            assert message
            if message.files:
                files += attachments.blocks(request, message, "text", _file)
            if message.role == "assistant":
                messages.append(self._assistant(message, names))
            elif message.role == "tool":
                answered = {"role": "tool", "tool_call_id": self._call_id(message.call_id)}
                messages.append(answered | {"content": filled(message.content)})
                if files and (following is None or following.role == "assistant"):
                    self._add_user(messages, files)
                    files = []
            else:
                text = filled(message.content)
                self._add_user(
                    messages, [*files, {"type": "text", "text": text}] if files else text
                )
                files = []
        fields: Json = {"messages": messages, self._cap_field: request.max_output_tokens}
        if stream:
            fields["stream"] = True
            if self.vendor != "mistral":  # It refuses the option, and sends usage anyway.
                fields["stream_options"] = {"include_usage": True}
        return fields

    def _add_user(self, messages: list[Json], content: str | list[Json]) -> None:
        if self._is_mistral and messages and messages[-1]["role"] == "tool":
            # Mistral lets no user message follow a result, as one does after a stopped turn.
            messages.append({"role": "assistant", "content": EMPTY})
        messages.append({"role": "user", "content": content})

    def _assistant(self, message: Message, names: ToolNames) -> Json:
        sent: Json = {"role": "assistant"}
        calls: list[Json] = []
        for part in replay(message, self.origin):
            match part:
                case Text(text) if "content" in sent:  # Mistral's thinking is a part of it.
                    sent["content"] = [*sent["content"], {"type": "text", "text": text}]
                case Text(text):
                    sent["content"] = text
                case Kept(block):
                    sent |= block
                case Call(name, arguments, extra, call_id):
                    called = {"name": names.to_wire(name), "arguments": as_text(arguments)}
                    call = {"id": self._call_id(call_id), "type": "function", "function": called}
                    calls.append(call | (extra or {}))
        if not calls:
            return {"content": EMPTY} | sent
        # The vendors that serve others' models have their own fields, and may refuse these.
        demands = self.family if self.vendor in (None, self.family) else None
        if demands == "gemini":
            calls[0] = _UNSIGNED | calls[0]
        elif demands == "deepseek" and "reasoning" not in sent:
            sent.setdefault("reasoning_content", "")
        return {"content": None} | sent | {"tool_calls": calls}

    def _call_id(self, call_id: str) -> str:
        """Mistral's models take exactly nine letters and digits, wherever they are served."""
        return sha256(call_id.encode()).hexdigest()[:9] if self._is_mistral else call_id

    def read(self, body: str) -> Completion:
        reply = ChatReply(lambda _: None, lambda *_: None, self.keeps_cache_long)
        reply.add(body)
        return reply.completion()

    def read_stream(
        self, events: Iterable[str], on_text: OnText, on_arguments: OnArguments
    ) -> Completion:
        reply = ChatReply(on_text, on_arguments, self.keeps_cache_long)
        for event in events:
            if event.startswith("[DONE]"):
                return reply.completion()
            reply.add(event)
        if not reply.finish_reason:
            raise cut_off()
        return reply.completion()


def _file(file: FileInfo, data: str) -> Json:
    if file.pages:
        return {"type": "file", "file": attachments.pdf_fields(file, data)}
    return {"type": "image_url", "image_url": {"url": attachments.data_url(file, data)}}


def function(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}


def named_schema(schema: Json, family: Family | None) -> Json | None:
    """A gateway hands the schema on to Claude, whose limits then hold."""
    try:
        closed = schemas.strict(schema, "openai")
    except schemas.NoStrictForm:
        loose = {"name": "answer", "schema": schemas.loose(schema), "strict": False}
        return None if family == "claude" else loose
    if family == "claude" and not schemas.is_simple_enough_for_claude(closed):
        return None
    return {"name": "answer", "schema": closed, "strict": True}
