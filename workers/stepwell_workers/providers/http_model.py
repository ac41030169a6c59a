"""One call to a model over HTTP, from Stepwell's request to Stepwell's reply."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

import httpcore2
import msgspec
from msgspec.structs import replace

from stepwell_shared.definitions.models import (
    Model,
    ModelError,
    ModelReply,
    ModelRequest,
    OnText,
    ToolSpec,
)
from stepwell_shared.errors import invalid_config
from stepwell_shared.records.messages import ToolCall
from stepwell_shared.settings import Provider
from stepwell_shared.values import BadValue, check_json
from stepwell_workers.providers.api import Api
from stepwell_workers.providers.apis.anthropic import Anthropic
from stepwell_workers.providers.apis.openai_chat import OpenAIChat
from stepwell_workers.providers.apis.openai_responses import OpenAIResponses
from stepwell_workers.providers.bodies import Body, unexpected
from stepwell_workers.providers.connections import BROKEN, Endpoint
from stepwell_workers.providers.failures.errors import MAX_ERROR_BYTES, scrubbed, status_failure
from stepwell_workers.providers.offer import AnswerStream, Offer
from stepwell_workers.providers.parts import Call, Completion, Json, Part, Text, layout

_APIS: dict[str, type[Api]] = {
    "openai-chat": OpenAIChat,
    "openai-responses": OpenAIResponses,
    "anthropic": Anthropic,
}
_HEADERS = {
    "content-type": "application/json",
    "accept-encoding": "identity",
    "user-agent": "stepwell",
}
_RESERVED_HEADERS = ("authorization", "x-api-key", "content-length", "transfer-encoding")
_MAX_OFFERS = 1024
_MAX_NAME = 256

# Each of these would break the loop, or let a call cost more than was reserved for it.
_RESERVED_SETTINGS = {
    "the output cap is Limits(max_output_tokens=)": (
        *("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens"),
        *("n_predict", "generation_config", "generationConfig"),
    ),
    "a call is priced for one completion": ("n", "n_cmpl", "best_of", "prediction"),
    "name the model, and any others in fallbacks=": ("model", "models", "fallbacks"),
    "give the agent instructions=": ("system", "instructions", "prompt"),
    "give the agent tools=": ("tools", "functions"),
    "give the agent stream=": ("stream", "stream_options", "background"),
    "Stepwell keeps the conversation": (
        *("messages", "input", "previous_response_id", "conversation"),
    ),
}


class HttpModel:
    """A model at a provider. Any number of threads may call it at once."""

    def __init__(self, api: Api, key: str) -> None:
        self._api = api
        self._key = key
        given = {name.lower(): value for name, value in api.provider.headers.items()}
        self._endpoint = Endpoint(api.url, _HEADERS | api.headers(key) | given, api.model.timeout)
        self._offers: dict[tuple[int, int], Offer] = {}

    def check(self, tools: Sequence[ToolSpec], output_schema: Json | None) -> None:
        """Raise INVALID_CONFIG if the provider would refuse these."""
        self._offer(tools, output_schema)

    def generate(self, request: ModelRequest) -> ModelReply:
        return self._attempt(request, None)

    def stream(self, request: ModelRequest, on_text: OnText) -> ModelReply:
        return self._attempt(request, on_text)

    def _offer(self, tools: Sequence[ToolSpec], output_schema: Json | None) -> Offer:
        key = (id(tools), id(output_schema))
        if (offer := self._offers.get(key)) is None:
            if len(self._offers) >= _MAX_OFFERS:
                self._offers.clear()
            offer = self._offers[key] = Offer(self._api, tools, output_schema)
        return offer

    def _attempt(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        offer = self._offer(request.tools, request.output_schema)
        answer = AnswerStream(offer, on_text) if on_text else None
        if offer.hint:
            request = replace(request, instructions=request.instructions + offer.hint)
        try:
            reply = self._reply(self._exchange(request, offer, answer), offer)
        except RecursionError:
            failure = unexpected("it is nested too deeply")
        except ModelError as error:
            failure = scrubbed(error, self._key)
        else:
            if answer and not reply.calls:
                answer.finish(reply.text)
            return reply
        # Raised out here so that no traceback chains to the words that were scrubbed.
        raise failure

    def _exchange(
        self, request: ModelRequest, offer: Offer, answer: AnswerStream | None
    ) -> Completion:
        fields = self._api.conversation(request, offer.names, answer is not None) | offer.fields
        sending = self._endpoint.post(msgspec.json.encode(fields), request.cancellation)
        with sending as (response, connection):
            body = Body(response)
            if not 200 <= response.status < 300:
                raise _refusal(response, body)
            if not body.is_stream:
                return self._api.read(body.read())
            # Some gateways stream unasked.
            answer = answer or AnswerStream(offer, lambda _: None)
            events = body.events(request.max_output_tokens)
            completion = self._api.read_stream(events, answer.text, answer.arguments)
            connection.linger()
            with suppress(ModelError, *BROKEN):
                for _ in events:
                    pass
            return completion

    def _reply(self, completion: Completion, offer: Offer) -> ModelReply:
        parts = (
            _with_answer(completion.parts, offer.answer_tool)
            if offer.answer_tool
            else completion.parts
        )
        text = "".join([part.text for part in parts if isinstance(part, Text)])
        calls = [
            ToolCall(
                offer.names.from_wire(part.name[:_MAX_NAME]), _arguments(part.arguments), part.id
            )
            for part in parts
            if isinstance(part, Call)
        ]
        if not completion.truncated and not all(call.name for call in calls):
            raise unexpected("a tool call has no name")
        if opaque := layout(parts, self._api.origin):
            try:
                check_json(opaque.data)
            except BadValue as problem:
                raise unexpected(str(problem).rstrip(".")) from None
        return ModelReply(
            text=text if calls else offer.unwrapped(text),
            calls=calls,
            usage=completion.spent.usage,
            cost_micros=completion.spent.cost,
            truncated=completion.truncated,
            opaque=opaque,
        )


def connect(model: Model, provider: Provider) -> HttpModel:
    """Check a model's settings and key. No connection is opened until the first call."""
    for cure, names in _RESERVED_SETTINGS.items():
        for name in model.settings.keys() & names:
            raise invalid_config(f"model {model.id!r}: settings", f"remove {name!r}: {cure}.")
    for name in provider.headers:
        if name.lower() in _RESERVED_HEADERS:
            raise invalid_config(
                f"providers.{model.auth}.headers",
                f"remove {name!r}, which Stepwell sets. A key belongs in api_key_env.",
            )
    return HttpModel(_APIS[provider.api](model, provider), _read_key(model, provider))


def _read_key(model: Model, provider: Provider) -> str:
    variable = provider.api_key_env
    if variable is None:
        return ""
    place = f"provider {model.auth!r}"
    key = os.environ.get(variable, "").strip()
    if not key:
        raise invalid_config(
            place, f"{variable} is not set. Export it where the worker runs: {variable}=<your key>"
        )
    if not re.fullmatch(r"[!-~]+", key):
        raise invalid_config(
            place, f"{variable} holds a space or a character that no key has. Set it to the key."
        )
    return key


def _refusal(response: httpcore2.Response, body: Body) -> ModelError:
    text = ""
    # The status has said what matters, whatever becomes of the body.
    with suppress(ModelError, *BROKEN):
        text = body.read(MAX_ERROR_BYTES)
    return status_failure(response.status, body.headers, text)


def _with_answer(parts: list[Part], answer_tool: str) -> list[Part]:
    """Turn a call of the answer tool into text. Beside other calls it came too early, and goes."""
    calls = [part for part in parts if isinstance(part, Call)]
    if calls and all(call.name == answer_tool for call in calls):
        return [Text(calls[0].arguments or "{}")]
    return [part for part in parts if not (isinstance(part, Call) and part.name == answer_tool)]


def _arguments(text: str) -> Json | str:
    if text.strip() in ("", "null"):
        return {}
    with suppress(msgspec.DecodeError, RecursionError, BadValue):
        parsed = msgspec.json.decode(text)
        if isinstance(parsed, str):  # Encoded twice.
            parsed = msgspec.json.decode(parsed)
        if isinstance(parsed, dict):
            check_json(parsed)
            return parsed
    return text
