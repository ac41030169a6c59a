"""What a model is offered at every call of an agent: its tools, and the way to a typed answer.

A typed answer is asked for with the API's schema mode where that is safe. Elsewhere the mode would
keep the model from calling tools, so the answer becomes the arguments of one more tool.
"""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from stepwell_shared.definitions.models import ModelError, OnText, ToolSpec
from stepwell_shared.errors import invalid_config
from stepwell_workers.providers import schemas
from stepwell_workers.providers.api import Api
from stepwell_workers.providers.names import ToolNames
from stepwell_workers.providers.parts import Json
from stepwell_workers.providers.wrappings import bare_answer

MAX_OPENAI_TOOLS = 128

_ANSWER_TOOL = "final_answer"
_ANTHROPIC_PROPERTY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_CHOICE = re.compile(r"tool[ _]?choice|forces? tool use", re.IGNORECASE)
# These refuse a forced call while they think, which they do unasked.
_THINKERS = re.compile(r"kimi|qwen-?[3-9]|qwq|glm|minimax", re.IGNORECASE)
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Offer:
    def __init__(self, api: Api, tools: Sequence[ToolSpec], output_schema: Json | None) -> None:
        # Held so that their ids, by which offers are cached, can't be reused.
        self._made_from = (tools, output_schema)
        self.answer_tool: str | None = None
        self.is_wrapped = False
        self.hint = ""
        fields: Json = {}
        offered = list(tools)
        for tool in tools:
            _check_tool(api, tool)
        if output_schema is not None:
            _check_references("output", output_schema)
            schema = schemas.with_plain_root(output_schema)
            if not schemas.has_object_root(schema):
                schema, self.is_wrapped = schemas.wrapped(output_schema), True
            if _takes_schema(api, tools) and (form := api.schema_format(schema)):
                fields = _nested(api.schema_field, form)
            else:
                offered.append(self._add_answer_tool(tools, schema))
                if _takes_a_forced_call(api) and "tool_choice" not in api.model.settings:
                    fields["tool_choice"] = "required"
        self._is_forcing = "tool_choice" in fields
        self.names = ToolNames(tool.name for tool in offered)
        if api.vendor == "openai" and len(offered) > MAX_OPENAI_TOOLS:
            raise invalid_config(
                "tools", f"OpenAI takes {MAX_OPENAI_TOOLS} at most. Move some to a delegate."
            )
        if offered:
            fields |= api.tool_fields([self._on_wire(tool) for tool in offered])
        settings = dict(api.model.settings)
        if not offered:
            # One model may serve agents with tools and without; APIs refuse these with none.
            settings.pop("tool_choice", None)
            settings.pop("parallel_tool_calls", None)
        if output_schema is not None:
            _check_no_format(api)
        merged = _merged(api.model_fields | fields, settings)
        self.fields = {name: msgspec.Raw(msgspec.json.encode(v)) for name, v in merged.items()}

    def after_refusal(self, sent: Json, error: ModelError) -> bool:
        """Stop forcing a call if that is what `error` refuses, and say whether it is."""
        if not (self._is_forcing and "tool_choice" in sent and _CHOICE.search(error.message)):
            return False
        self.fields = {name: value for name, value in sent.items() if name != "tool_choice"}
        return True

    def _add_answer_tool(self, tools: Sequence[ToolSpec], schema: Json) -> ToolSpec:
        name = _ANSWER_TOOL
        while any(tool.name == name for tool in tools):
            name += "_"
        self.answer_tool = name
        self.hint = (
            f"\n\nWhen you have the final answer, give it by calling the {name} tool, alone."
        )
        return ToolSpec(name, "Give the final answer. This ends your turn.", schema)

    def _on_wire(self, tool: ToolSpec) -> ToolSpec:
        schema = schemas.loose(tool.input_schema)
        return ToolSpec(self.names.to_wire(tool.name), tool.description, schema)

    def unwrapped(self, answer: str) -> str:
        if not self.is_wrapped:
            return answer
        try:
            members = _MEMBERS.decode(bare_answer(answer))
        except (msgspec.DecodeError, RecursionError):
            return answer
        if members.keys() != {schemas.WRAPPER_KEY}:
            return answer
        return bytes(members[schemas.WRAPPER_KEY]).decode()


class AnswerStream:
    """Passes on the pieces of a reply that are its answer, and not talk around the answer tool."""

    def __init__(self, offer: Offer, on_text: OnText) -> None:
        self._offer = offer
        self._on_text = on_text
        self._source: int | str | None = None
        self._is_talk = False

    def text(self, piece: str) -> None:
        if self._offer.answer_tool and self._source is None:
            # Some servers ignore the tool and write the JSON as text.
            self._is_talk |= piece.lstrip()[:1] not in ("", "{")
            if self._is_talk or not piece.strip():
                return
        self._pass_on("text", piece)

    def arguments(self, position: int, name: str, piece: str) -> None:
        if name == self._offer.answer_tool:
            self._pass_on(position, piece)

    def finish(self, answer: str) -> None:
        """Send an answer that could not be sent as it came."""
        if self._source is None and answer:
            self._on_text(answer)

    def _pass_on(self, source: int | str, piece: str) -> None:
        if piece and self._source in (None, source) and not self._offer.is_wrapped:
            self._source = source
            self._on_text(piece)


def _takes_schema(api: Api, tools: Sequence[ToolSpec]) -> bool:
    if api.provider.typed_answers:
        return api.provider.typed_answers == "schema"
    if api.family == "claude" and api.provider.api != "anthropic":
        return False  # Anthropic's imitation of OpenAI's API ignores a schema.
    if api.vendor in ("openai", "anthropic") or (api.provider.cloud and api.family == "gpt"):
        return True
    # Servers that imitate the other two APIs, as llama.cpp does, may ignore a schema in silence.
    if tools or api.provider.api != "openai-chat":
        return False
    # DeepSeek has no schema mode; Groq and OpenRouter have one for some models only.
    return api.vendor not in ("groq", "openrouter") and api.family != "deepseek"


def _takes_a_forced_call(api: Api) -> bool:
    if api.provider.api == "anthropic" or api.family in ("claude", "deepseek"):
        return False
    # OpenRouter finds no host at all for a model of which none takes it.
    return api.vendor != "openrouter" and not _THINKERS.search(api.model.id)


def _check_tool(api: Api, tool: ToolSpec) -> None:
    place = f"tool {tool.name!r}: input"
    _check_references(place, tool.input_schema)
    schema = {"type": "object"} | schemas.with_plain_root(tool.input_schema)
    if schema["type"] != "object" or (
        (api.vendor == "openai" or api.family == "claude") and not schemas.has_object_root(schema)
    ):
        raise invalid_config(
            place, "the provider takes only a plain object. Put the list or union in a field."
        )
    if api.family == "claude":
        for name in schema.get("properties", ()):
            if not _ANTHROPIC_PROPERTY.fullmatch(name):
                raise invalid_config(
                    place, f"rename {name!r}: Anthropic takes up to 64 ASCII letters, digits, _.-"
                )


def _check_references(place: str, schema: Json) -> None:
    for reference in schemas.references(schema):
        if schemas.target(schema, reference) is None:
            raise invalid_config(
                place, f"its schema refers to {reference!r}, outside itself. Put that under $defs."
            )


def _check_no_format(api: Api) -> None:
    value: Any = api.model.settings
    for key in api.schema_field:
        value = value.get(key) if isinstance(value, dict) else None
    if value is not None:
        raise invalid_config(
            f"model {api.model.id!r}: settings",
            f"remove {'.'.join(api.schema_field)}: the agent's output type sets it.",
        )


def _nested(path: tuple[str, ...], value: Json) -> Json:
    return {path[0]: _nested(path[1:], value) if path[1:] else value}


def _merged(fields: Json, settings: Json) -> Json:
    """Lay settings over fields, so that `output_config.effort` keeps `output_config.format`."""
    both = {
        name: fields[name] | value
        for name, value in settings.items()
        if isinstance(value, dict) and isinstance(fields.get(name), dict)
    }
    return fields | settings | both
