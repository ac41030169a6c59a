"""The three built-in adapters and users' own, called by real workers."""

import asyncio
import json
import re
import time

import pytest
from pydantic import BaseModel

from stepwell import (
    Allow,
    Limits,
    Model,
    ModelError,
    ModelReply,
    StepwellError,
    Stream,
    ToolCall,
    Usage,
    define_tool,
    usd,
)
from stepwell_shared.settings import Settings
from stepwell_workers.project.loading import LoadedAgent
from tests.support import ledger
from tests.support.agents import agent
from tests.support.provider_agents import (
    EVERY_API,
    SCHEMA_MODE,
    at_every_api,
    attempts,
    events_of,
    provider_table,
)
from tests.support.provider_formats import objects_in
from tests.support.provider_server import APIS, Failure, Reply
from tests.support.waiting import PATIENCE, wait_for

PRICES = "prices.first = { input = 3, output = 15, cache_write = 3.75 }"
SETTINGS = EVERY_API + SCHEMA_MODE
SETTINGS += "".join(provider_table(f"paid-{api}", api, PRICES) for api in APIS)
CAPPED = Limits(max_cost_micros=usd(1))


class Address(BaseModel):
    city: str
    floor: int | None = None


class Customer(BaseModel):
    home: Address
    office: Address | None


class Stock(BaseModel):
    counts: dict[str, int]


@define_tool(name="math.double", effects="none")
def double(number: int) -> int:
    """Double a number."""
    return 2 * number


def doubling(request, *given_id, **options):
    """The call to `double`, under the name by which this request offers it."""
    tool = request.json["tools"][0]
    return Reply(calls=[(tool.get("function", tool)["name"], {"number": 21}, *given_id)], **options)


CLAUDE = Model("second", auth="via-anthropic")
backed_1, backed_2, backed_3 = at_every_api("backed", tools=[double], fallbacks=[CLAUDE])
tooled_1, tooled_2, tooled_3 = at_every_api("tooled", tools=[double], output=Address)
nested_1, nested_2, nested_3 = at_every_api("nested", via="schema", output=Customer)
mapped_1, mapped_2, mapped_3 = at_every_api("mapped", via="schema", output=Stock)
paid_1, paid_2, paid_3, paid_4, paid_5, paid_6 = (
    agent(f"paid/{api}/{stream}", model="first", auth=f"paid-{api}", stream=stream, limits=CAPPED)
    for api in APIS
    for stream in (False, True)
)


def test_a_call_id_that_anthropic_would_refuse_reaches_it_legal_and_paired(fleet, provider):
    provider.script("first", lambda request: doubling(request, "functions.Bash:0"), Failure(400))
    provider.script("second", Reply("42."))
    assert fleet.run("backed/openai-chat").output == "42."
    (request,) = provider.requests("second")
    (use,), (result,) = (message["content"] for message in request.messages[1:])
    assert re.fullmatch(r"[A-Za-z0-9_-]+", use["id"])
    assert (result["tool_use_id"], result["content"]) == (use["id"], "42")


@pytest.mark.parametrize("api", APIS)
def test_in_a_session_each_provider_gets_back_only_its_own_reasoning(fleet, provider, api):
    def thinking(thought):
        return lambda request: doubling(request, reasoning=thought), Reply("Done.")

    provider.script("first", *thinking("thought-of-A"), Failure(400), Failure(400), Reply("Bye."))
    provider.script("second", *thinking("thought-of-B"))
    outputs = [fleet.run(f"backed/{api}", session_id="s").output for _ in range(3)]
    assert outputs == ["Done.", "Done.", "Bye."]
    to_a, to_b = (provider.requests(model)[-1] for model in ("first", "second"))
    for request, own in ((to_a, "A"), (to_b, "B")):
        assert set(re.findall(r"thought-of-(\w)", json.dumps(request.json))) == {own}
        assert request.results == ["42", "42"]


@pytest.mark.parametrize("api", APIS)
def test_tools_run_before_a_typed_answer_where_schema_mode_suppresses_them(fleet, provider, api):
    def suppressing(request):
        if request.json.keys() & {"response_format", "text", "output_config"}:
            return Reply('{"city": "guessed"}')
        if not request.results:
            return doubling(request)
        return Reply(calls=[("final_answer", {"city": "Oslo", "floor": int(request.results[0])})])

    provider.script("first", suppressing)
    assert fleet.run(f"tooled/{api}").output == {"city": "Oslo", "floor": 42}


@pytest.mark.parametrize("api", APIS)
def test_nullable_and_nested_objects_are_closed_and_come_back_typed(fleet, provider, api):
    provider.script("first", Reply('{"home": {"city": "Oslo", "floor": null}, "office": null}'))
    answer = fleet.run({one.name: one for one in (nested_1, nested_2, nested_3)}[f"nested/{api}"])
    assert answer.output == Customer(home=Address(city="Oslo"), office=None)
    objects = list(objects_in(provider.requests("first")[0].json))
    assert len(objects) >= 2
    assert all(one["additionalProperties"] is False for one in objects)


@pytest.mark.parametrize("api", APIS)
def test_a_mapping_in_an_answer_is_never_emptied(fleet, provider, api):
    stock = {"counts": {"nails": 3}}
    as_a_call, as_text = Reply(calls=[("final_answer", stock)]), Reply(json.dumps(stock))
    provider.script("first", lambda request: as_a_call if "tools" in request.json else as_text)
    assert fleet.run(f"mapped/{api}").output == stock
    sent = provider.requests("first")[0].json
    assert {"type": "integer"} in [one.get("additionalProperties") for one in objects_in(sent)]
    assert '"strict": true' not in json.dumps(sent)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_cache_writes_are_charged_at_their_own_rate(fleet, provider, api, stream):
    usage = Usage(input_tokens=3, output_tokens=550, cache_write_tokens=12_304)
    provider.script("first", Reply("ok", usage=usage))
    outcome = fleet.run(f"paid/{api}/{stream}", "word " * 12_000)
    assert (outcome.status, outcome.cost_micros, outcome.usage) == ("succeeded", 54_399, usage)
    assert bool(provider.requests("first")[0].json.get("stream")) == stream


def test_a_reply_with_no_usage_costs_its_ceiling(fleet, provider):
    provider.script("first", Reply("ok", usage=None))
    outcome = fleet.run("paid/openai-chat/True")
    assert outcome.cost_micros == outcome.unconfirmed_micros > 4096 * 15


def test_the_calls_of_a_reply_that_was_cut_short_do_not_run(fleet, provider):
    provider.script("first", lambda request: doubling(request, stop="length"))
    run = fleet.submit("backed/anthropic")
    assert "Raise Limits.max_output_tokens" in run.result(PATIENCE).error.message
    assert not events_of(run, "tool.started")


MISTAKES = {
    "text": lambda: "just text",
    "cost": lambda: ModelReply("ok", cost_micros=-5),
    "usage": lambda: ModelReply("ok", usage=Usage(-1, 2)),
    "arguments": lambda: ModelReply(calls=[ToolCall("math.double", {"number": object()})]),
    "reason": lambda: ModelError("on fire", "too hot"),
    "retry_after": lambda: ModelError("rate limit", "later", retry_after="soon"),
    "error usage": lambda: ModelError("refused", "no", usage={"input_tokens": 1}),
}


class Own:
    """A user's adapter, which does what its input says."""

    id = "own"
    capabilities = frozenset({"tools"})
    max_call_cost_micros = 100

    def generate(self, request):
        last = request.messages[-1]
        if last.role == "tool":
            return ModelReply(f"It is {last.content}.")
        if last.content == "crash":
            raise OSError("no GPU")
        if last.content == "busy":
            raise ModelError("rate limit", "busy", retry_after=3600, billed=False)
        if last.content == "exit":
            raise SystemExit(1)
        made = MISTAKES.get(last.content, self._call)()
        if isinstance(made, ModelError):
            raise made
        return made

    def _call(self):
        call = ToolCall("math.double", {"number": 21})
        return ModelReply(calls=[call], usage=Usage(7, 2), cost_micros=30)


class AsyncOwn(Own):
    async def generate(self, request):
        await asyncio.sleep(0)
        return super().generate(request)


class Talker(Own):
    """Streams its input. After "for ever" it goes on until it is told to stop."""

    def stream(self, request, on_text):
        said = request.messages[-1].content
        on_text(said)
        while said.startswith("for ever") and not request.cancellation.cancelled:
            time.sleep(0.01)
        ledger.record("stopped", said=said)
        on_text(".")
        return ModelReply(f"{said}.")


class AsyncTalker(Own):
    async def stream(self, request, on_text):
        said = request.messages[-1].content
        on_text(said)
        try:
            await asyncio.sleep(600 if said.startswith("for ever") else 0)
        finally:
            ledger.record("stopped", said=said)
        on_text(".")
        return ModelReply(f"{said}.")


class Hasty(Talker):
    # Over a stall's length, so that a call that was kept from starting gets its time anew.
    timeout = 1.1


async def allow(text, ctx):
    return Allow()


own = agent("own/sync", model=Own(), tools=[double], limits=CAPPED)
async_own = agent("own/async", model=AsyncOwn(), tools=[double], limits=CAPPED)
own_then_hosted = agent("own-then-hosted", model=Own(), fallbacks=[CLAUDE], limits=CAPPED)
streamless = agent("streamless", model=Own(), tools=[double], stream=True, limits=CAPPED)
talker = agent("talker/sync", model=Talker(), stream=Stream(guards=[allow]), limits=CAPPED)
atalker = agent("talker/async", model=AsyncTalker(), stream=Stream(guards=[allow]), limits=CAPPED)
hasty = agent("hasty", model=Hasty(), stream=True, limits=CAPPED)

both_kinds = pytest.mark.parametrize("kind", ["sync", "async"])


@both_kinds
def test_a_users_adapter_calls_tools_and_is_charged_what_it_reports_or_its_ceiling(fleet, kind):
    outcome = fleet.run(f"own/{kind}")
    assert (outcome.output, outcome.usage) == ("It is 42.", Usage(7, 2))
    assert (outcome.cost_micros, outcome.unconfirmed_micros) == (130, 100)


@both_kinds
@pytest.mark.parametrize(("how", "words"), [("crash", "OSError('no GPU')"), ("exit", "SystemExit")])
def test_an_adapter_that_raises_is_retried_and_harms_no_worker(fleet, kind, how, words):
    run = fleet.submit(f"own/{kind}", how)
    assert attempts(run) == [("own", "unavailable")] * 3
    assert words in run.result().error.message
    assert all(worker.alive for worker in fleet.workers)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_adapters_mistake_fails_the_call_once_and_is_named(fleet, mistake):
    run = fleet.submit("own/sync", mistake)
    assert attempts(run) == [("own", "invalid reply")]
    assert "its adapter" in run.result().error.message


def test_a_users_adapter_falls_back_to_a_provider(fleet, provider):
    provider.script("second", Reply("ok"))
    run = fleet.submit("own-then-hosted", "busy")
    assert attempts(run) == [("own", "rate limit"), ("second", "completed")]
    assert run.result().cost_micros == 0


def test_an_adapter_that_cannot_stream_has_its_answer_sent_whole(fleet):
    assert events_of(fleet.submit("streamless"), "output.delta") == [{"text": "It is 42."}]


@both_kinds
def test_an_adapter_streams_past_an_async_guard(fleet, kind):
    said = "More than enough words for a batch"
    deltas = events_of(fleet.submit(f"talker/{kind}", said), "output.delta")
    assert deltas == [{"text": said}, {"text": "."}]


@both_kinds
def test_a_cancel_stops_an_adapter_in_mid_stream(fleet, kind):
    said = f"for ever and ever, says the {kind} one"
    run = fleet.submit(f"talker/{kind}", said)
    next(event for event in run.events(timeout=PATIENCE) if event.type == "output.delta")
    run.cancel()
    wait_for(lambda: said in [entry["said"] for entry in fleet.ledger("stopped")])
    assert events_of(run, "output.delta") == [{"text": said}]


def test_an_adapter_past_its_timeout_is_told_to_stop_and_no_longer_heard(fleet):
    said = "for ever, and past the timeout"
    run = fleet.submit("hasty", said)
    assert attempts(run) == [("own", "timeout")] * 3
    wait_for(lambda: [entry["said"] for entry in fleet.ledger("stopped")].count(said) == 3)
    assert {data["text"] for data in events_of(run, "output.delta")} == {said}


def test_an_adapters_bad_timeout_is_refused_when_the_agent_loads():
    adapter = Own()
    adapter.timeout = "soon"
    with pytest.raises(StepwellError, match="model 'own': timeout: give a number of seconds"):
        LoadedAgent(agent("late", model=adapter), Settings())
