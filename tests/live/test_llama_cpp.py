"""A real model behind llama.cpp, reached through real workers by each of the three adapters.

`make test-live` starts the server. The model is tiny, so these check the wire and not its wit.
"""

import os

import pytest
from pydantic import BaseModel

from stepwell import Context, Limits, Stream, define_agent, define_tool, usd
from stepwell_workers.providers.failures.overflow import share_that_fits
from tests.support import ledger
from tests.support.provider_agents import attempts, events_of, provider_table
from tests.support.provider_server import APIS

pytestmark = [pytest.mark.live, pytest.mark.parametrize("api", APIS)]
both_ways = pytest.mark.parametrize("way", ["whole", "streamed"])

URL = os.environ.get("LIVE_MODEL_URL", "http://127.0.0.1:8080/v1")
PRICE = "prices.smollm2 = { input = 1, output = 2 }"
SETTINGS = "".join(provider_table(f"via-{api}", api, PRICE, URL) for api in APIS)
QUESTION = "What is the weather in Paris?"


class Forecast(BaseModel):
    city: str
    weather: str


class Capital(BaseModel):
    city: str


@define_tool(effects="read")
def get_weather(city: str, ctx: Context) -> str:
    """Get the weather in a city."""
    ledger.record("asked", ctx, city=city)
    return "foggy"


KINDS = {
    "text": ({"tools": [get_weather]}, Stream()),
    "forecast": ({"tools": [get_weather], "output": Forecast}, Stream(field="weather")),
    "capital": ({"output": Capital}, Stream(field="city")),
}
AGENTS = {
    f"{kind}/{api}/{way}": define_agent(
        name=f"{kind}/{api}/{way}",
        description="Answers a question about a city.",
        instructions="Be brief.",
        model="smollm2",
        auth=f"via-{api}",
        stream=stream if way == "streamed" else False,
        limits=Limits(max_output_tokens=100, max_iterations=3, max_cost_micros=usd(1)),
        **options,
    )
    for kind, (options, stream) in KINDS.items()
    for api in APIS
    for way in ("whole", "streamed")
}
# A worker finds the agents that have a name in the module.
globals().update({f"agent_{number}": one for number, one in enumerate(AGENTS.values())})


def ask(fleet, name, question, calls):
    run = fleet.submit(AGENTS[name], question)
    outcome = run.result(170)
    assert outcome.status == "succeeded", run.inspect()
    assert attempts(run) == [("smollm2", "completed")] * calls
    usage = outcome.usage
    prompt = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
    assert prompt > 0 < usage.output_tokens
    assert outcome.cost_micros == prompt + 2 * usage.output_tokens
    return run, outcome.output


def check_stream(run, way, text):
    streamed = "".join(data["text"] for data in events_of(run, "output.delta"))
    assert streamed == (text if way == "streamed" else "")


@both_ways
def test_a_tool_call_and_then_an_answer_from_its_result(fleet, api, way):
    run, answer = ask(fleet, f"text/{api}/{way}", QUESTION, calls=2)
    assert [entry["city"] for entry in fleet.ledger("asked", run)] == ["Paris"]
    assert "foggy" in answer
    check_stream(run, way, answer)


@both_ways
def test_a_tool_call_and_then_a_typed_answer(fleet, api, way):
    run, answer = ask(fleet, f"forecast/{api}/{way}", QUESTION, calls=2)
    assert [entry["city"] for entry in fleet.ledger("asked", run)] == ["Paris"]
    assert answer == Forecast(city="Paris", weather="foggy")
    check_stream(run, way, answer.weather)


@both_ways
def test_a_typed_answer_with_no_tools(fleet, api, way):
    run, answer = ask(fleet, f"capital/{api}/{way}", "What is the capital of France?", calls=1)
    assert isinstance(answer, Capital)
    assert "Paris" in answer.city
    check_stream(run, way, answer.city)


@both_ways
def test_an_overflow_is_known_for_one_and_costs_nothing(fleet, api, way):
    run = fleet.submit(AGENTS[f"capital/{api}/{way}"], "Paris is a city. " * 2000)
    outcome = run.result(170)
    assert "newest message alone doesn't fit" in outcome.error.message
    assert share_that_fits(outcome.error.message) < 0.5
    assert (attempts(run), outcome.cost_micros) == ([("smollm2", "rejected")], 0)
