from datetime import UTC, datetime
from math import ceil

import genai_prices
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell_shared.definitions.models import Model
from stepwell_shared.errors import StepwellError
from stepwell_shared.records.messages import Message
from stepwell_shared.records.usage import Usage
from stepwell_shared.settings import Provider
from stepwell_workers.models.prices import pricing
from tests.support.provider_server import APIS, ProviderServer, Reply
from tests.workers.providers.wire import ADD, call, model, request

ANTHROPIC = Provider(api="anthropic")
OPENAI = Provider(api="openai-responses")


def written(**price):
    return pricing(Model("m", auth="a"), Provider(api="anthropic", prices={"m": price}))


def published(name, provider=ANTHROPIC, **settings):
    return pricing(Model(name, auth="mine", settings=settings), provider)


def at(url):
    return Provider(api="openai-chat", base_url=url)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_cache_writes_are_charged_at_their_own_rate(api, streamed):
    with ProviderServer() as server:
        adapter = model(server, api, Reply("Hi", usage=Usage(3, 550, cache_write_tokens=12_304)))
        usage = call(adapter, streamed=streamed).usage
    assert written(input=3, output=15, cache_write=3.75).cost(usage) == 54_399
    assert published("claude-sonnet-4-5").cost(usage) == 54_399


def test_a_cost_is_exact_and_rounded_up_once():
    assert written(input=0.1, output=0.2).cost(Usage(10, 10)) == 3
    assert written(input=0.1, output=0.2).cost(Usage(1, 1)) == 1


def test_a_cache_rate_left_out_is_the_input_rate_but_zero_is_zero():
    assert written(input=2, output=0).cost(Usage(0, 0, 10, 100)) == 220
    assert written(input=2, output=0, cache_read=0).cost(Usage(0, 0, 10, 100)) == 200


def test_a_free_provider_has_no_prices():
    assert published("anything", Provider(api="anthropic", free=True)) is None


def test_the_projects_price_comes_first():
    own = Provider(api="anthropic", prices={"claude-sonnet-4-5": {"input": 1, "output": 1}})
    assert published("claude-sonnet-4-5", own).cost(Usage(5, 5)) == 10


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("gpt-4o", "https://api.openai.com/v1"),
        ("gpt-4o-mini-2024-07-18", "https://api.openai.com/v1"),
        ("claude-sonnet-4-5-20250929", "https://api.anthropic.com"),
        ("gemini-2.5-pro", "https://generativelanguage.googleapis.com/v1beta/openai"),
        ("mistral-large-latest", "https://api.mistral.ai/v1"),
        ("llama-3.3-70b-versatile", "https://api.groq.com/openai/v1"),
        ("anthropic/claude-sonnet-4.5", "https://openrouter.ai/api/v1"),
    ],
)
@pytest.mark.parametrize("prompt", [3_000, 200_000, 200_001])
def test_published_prices_agree_with_the_library_in_every_tier(name, url, prompt):
    counted = genai_prices.Usage(input_tokens=prompt, cache_read_tokens=700, output_tokens=91)
    dollars = genai_prices.calc_price(counted, name, provider_api_url=url).total_price
    assert published(name, at(url)).cost(Usage(prompt - 700, 91, 700)) == ceil(dollars * 10**6)


@pytest.mark.parametrize(
    ("name", "provider"),
    [
        ("no-such-model", OPENAI),
        ("claude-opus-4-1-ultra", ANTHROPIC),
        ("gpt-4o", at("http://127.0.0.1:8080/v1")),
        ("whisper-1", OPENAI),
    ],
)
def test_an_unknown_or_merely_similar_model_is_an_error_that_names_the_setting(name, provider):
    with pytest.raises(StepwellError, match=rf'INVALID_CONFIG.*providers.mine.*prices\."{name}"'):
        published(name, provider)


def test_settings_that_raise_the_rates_raise_the_cost_and_the_ceiling():
    usage = Usage(1000, 1000, 0, 1000)
    usual, dearer = published("gpt-5", OPENAI), published("gpt-5", OPENAI, service_tier="priority")
    assert dearer.cost(usage) > usual.cost(usage)
    assert dearer.ceiling(request()) > usual.ceiling(request()) * 1.2


@pytest.mark.parametrize("is_written", [False, True], ids=["published", "written"])
@pytest.mark.parametrize(
    ("name", "api", "setting", "long_rate"),
    [
        ("claude-sonnet-5-5", "anthropic", {"cache_control": {"ttl": "1h"}}, 4),
        ("gpt-6.1-sol", "openai-responses", {"prompt_cache_options": {"ttl": "12h"}}, 5),
    ],
)
def test_a_long_cache_write_has_its_own_rate_and_the_ceiling_holds_it(
    name, api, setting, long_rate, is_written
):
    own = {name: {"input": 2, "output": 10, "cache_write": 2.5}} if is_written else {}
    prices = published(name, Provider(api=api, prices=own), **setting)
    assert prices.cost(Usage(0, 0, 0, 1000, 400)) == 600 * 2.5 + 400 * long_rate
    asked = request(Message("user", "x" * 50_000))
    worst = Usage(0, asked.max_output_tokens, 0, 50_000, 50_000)
    assert prices.cost(worst) <= prices.ceiling(asked)


@pytest.mark.parametrize(
    ("name", "api", "place", "micros"),
    [
        ("gpt-6.1-sol", "openai-responses", {"cloud": "azure", "base_url": "http://private"}, 2000),
        ("global.anthropic.claude-sonnet-5-5", "anthropic", {"cloud": "bedrock"}, 2000),
        ("us.anthropic.claude-sonnet-5-5", "anthropic", {"cloud": "bedrock"}, 2200),
        ("claude-sonnet-5-5", "anthropic", {"cloud": "vertex", "region": "global"}, 2000),
        ("claude-sonnet-5-5", "anthropic", {"cloud": "vertex", "region": "eu"}, 2200),
    ],
)
def test_a_cloud_has_its_own_prices_at_whatever_address(name, api, place, micros):
    more = {"bedrock": {"region": "us-east-1"}, "vertex": {"project": "p"}}.get(place["cloud"], {})
    assert published(name, Provider(api=api, **place, **more)).cost(Usage(1000)) == micros


def test_gemini_at_vertex_is_priced_without_its_prefix():
    vertex = Provider(api="openai-chat", cloud="vertex", region="global", project="p")
    listed = genai_prices.calc_price(genai_prices.Usage(input_tokens=1000), "gemini-3.5-flash")
    assert (
        published("google/gemini-3.5-flash", vertex).cost(Usage(1000)) == listed.total_price * 10**6
    )


@pytest.mark.parametrize("setting", [{"speed": "ludicrous"}, {"mcp_servers": []}])
def test_a_setting_whose_price_is_unknown_is_refused(setting):
    with pytest.raises(StepwellError, match=next(iter(setting))):
        published("claude-sonnet-4-5", **setting)


def test_the_ceiling_holds_at_every_hour_of_a_price_that_changes_with_it():
    url, usage = "https://api.deepseek.com", genai_prices.Usage(input_tokens=500, output_tokens=100)
    costs = {
        genai_prices.calc_price(
            usage,
            "deepseek-chat",
            provider_api_url=url,
            genai_request_timestamp=datetime(2025, 6, 1, hour, tzinfo=UTC),
        ).total_price
        for hour in range(24)
    }
    assert len(costs) > 1
    assert published("deepseek-chat", at(url)).ceiling(request()) >= max(costs) * 10**6


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(max_size=5), st.sampled_from([1, 1000, 90_000]), st.integers(0, 2))
def test_the_ceiling_holds_if_every_byte_is_a_token_of_any_kind(text, times, kind):
    counts = [0, 0, 0]
    counts[kind] = len((text * times).encode()) + 1000
    prices = published("claude-sonnet-4-5")
    asked = request(Message("user", text * times), tools=[ADD])
    assert prices.cost(Usage(counts[0], asked.max_output_tokens, *counts[1:])) <= prices.ceiling(
        asked
    )
