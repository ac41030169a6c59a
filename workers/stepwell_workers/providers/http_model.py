"""One call to a model over HTTP, from Stepwell's request to Stepwell's reply."""

import copy
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from time import monotonic

import msgspec
from msgspec.structs import replace

from stepwell_shared.definitions.models import (
    Model,
    ModelError,
    ModelReply,
    ModelRequest,
    OnText,
    ToolSpec,
    key_of,
)
from stepwell_shared.errors import invalid_config
from stepwell_shared.records.messages import ToolCall
from stepwell_shared.settings import Provider
from stepwell_shared.values import BadValue, check_json
from stepwell_workers.providers import attachments
from stepwell_workers.providers.api import Api
from stepwell_workers.providers.apis.anthropic import Anthropic
from stepwell_workers.providers.apis.openai_chat import OpenAIChat
from stepwell_workers.providers.apis.openai_responses import OpenAIResponses
from stepwell_workers.providers.clouds.credentials import CloudCredentials
from stepwell_workers.providers.failures.errors import MAX_ERROR_BYTES, scrubbed, status_failure
from stepwell_workers.providers.model_settings import check_settings, check_thinking_budget
from stepwell_workers.providers.offer import AnswerStream, Offer
from stepwell_workers.providers.parts import Call, Completion, Json, Part, Text, layout
from stepwell_workers.providers.reasoning import Reasoning
from stepwell_workers.providers.transport.bodies import Body, unexpected
from stepwell_workers.providers.transport.connections import BROKEN, Connection
from stepwell_workers.providers.transport.endpoints import Endpoint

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
_MAX_OFFERS = 1024
_MAX_NAME = 256


class HttpModel:
    """A model at a provider. Any number of threads may call it at once."""

    def __init__(self, api: Api, short_lived: bool = False) -> None:
        model, provider = api.model, api.provider
        self._api = api
        self._key = key_of(model) or _read_key(model, provider)
        self._cloud = None
        if provider.cloud and not self._key:
            self._cloud = CloudCredentials(model.auth, provider)
        self._url, self._stream_url = api.url, api.stream_url
        self._endpoint = Endpoint(self._url, self._headers(), model.timeout, short_lived)
        self._reasoning = Reasoning(api)
        self._offers: dict[tuple[int, int], Offer] = {}

    def with_key(self, key: str) -> "HttpModel":
        """Return the same model under another `api_key`. The two share all else."""
        other = copy.copy(self)
        other._key = key
        other._endpoint = self._endpoint.with_headers(other._headers())
        return other

    def _headers(self) -> dict[str, str]:
        api = self._api
        given = {name.lower(): value for name, value in api.provider.headers.items()}
        return _HEADERS | api.headers(self._key) | given

    def check(
        self,
        tools: Sequence[ToolSpec],
        output_schema: Json | None,
        max_output_tokens: int | None = None,
    ) -> None:
        """Raise INVALID_CONFIG if the provider would refuse these."""
        self._offer(tools, output_schema)
        if max_output_tokens:
            check_thinking_budget(self._api, max_output_tokens)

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
        secrets = {self._key}
        try:
            sent, completion = self._negotiate(request, offer, answer, secrets)
            reply = self._reply(completion, offer, sent)
        except RecursionError:
            failure = unexpected("it is nested too deeply")
        except ModelError as error:
            failure = scrubbed(error, secrets)
        else:
            if answer and not reply.calls:
                answer.finish(reply.text)
            return reply
        # Raised out here so that no traceback chains to the words that were scrubbed.
        raise failure

    def _negotiate(
        self, request: ModelRequest, offer: Offer, answer: AnswerStream | None, secrets: set[str]
    ) -> tuple[ModelRequest, Completion]:
        """Send the request, and again without a forced call, reasoning or files that it refuses.

        Each can be taken out only once, and a request that is turned away costs nothing.
        """
        deadline = monotonic() + self._api.model.timeout
        url = self._stream_url if answer else self._url
        request = self._reasoning.chosen(request)
        while True:
            offered = offer.fields
            fields = self._api.conversation(request, offer.names, answer is not None) | offered
            payload, headers = msgspec.json.encode(fields), dict[str, str]()
            if self._cloud:
                headers, secret = self._cloud.authorize(
                    url, payload, deadline, request.cancellation
                )
                secrets.add(secret)
            read, cancellation = partial(self._read, request, offer, answer), request.cancellation
            try:
                completion = self._endpoint.post(
                    url, headers, payload, deadline, cancellation, read
                )
                return request, completion
            except ModelError as error:
                if fewer := attachments.after_refusal(request, error):
                    request = fewer
                    continue
                if error.reason != "rejected" or error.billed or error.overflow:
                    raise
                if not offer.after_refusal(offered, error):
                    if (bare := self._reasoning.after_refusal(request, error)) is None:
                        raise
                    request = bare

    def _read(
        self,
        request: ModelRequest,
        offer: Offer,
        answer: AnswerStream | None,
        connection: Connection,
    ) -> Completion:
        response = connection.response
        body = Body(response.headers, response.body())
        if response.status >= 300:
            raise _refusal(response.status, body)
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

    def _reply(self, completion: Completion, offer: Offer, sent: ModelRequest) -> ModelReply:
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
            opaque = replace(opaque, prefix=self._reasoning.prefix_of_reply(sent))
        return ModelReply(
            text=text if calls else offer.unwrapped(text),
            calls=calls,
            usage=completion.spent.usage,
            cost_micros=completion.spent.cost,
            truncated=completion.truncated,
            opaque=opaque,
        )


def connect(model: Model, provider: Provider, short_lived: bool = False) -> HttpModel:
    """Check a model's settings and key. No connection is opened until the first call."""
    api = _APIS[provider.api](model, provider)
    check_settings(api)
    return HttpModel(api, short_lived)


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


def _refusal(status: int, body: Body) -> ModelError:
    text = ""
    # The status has said what matters, whatever becomes of the body.
    with suppress(ModelError, *BROKEN):
        text = body.read(MAX_ERROR_BYTES)
    return status_failure(status, body.headers, text)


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
