"""What a worker keeps of the models that functions choose, and checks of them at load."""

import dataclasses
import gc

import pytest
from pydantic import SecretStr

from stepwell import Model, ModelRequest, StepwellError, define_agent, define_tool, local_client
from stepwell.testing import scripted_model
from stepwell_shared.cancellation import Cancellation
from stepwell_shared.records.messages import Message
from stepwell_shared.settings import Settings
from stepwell_workers.project.loading import LoadedAgent, assemble
from stepwell_workers.project.offers import MOST_KEPT
from stepwell_workers.providers.http_model import HttpModel
from tests.support.agents import agent
from tests.support.provider_server import Reply

KEY = "sk-Zq81-7Xw-Ky55"


def served(url):
    settings = Settings(providers={"own": {"api": "openai-chat", "base_url": url, "free": True}})
    return LoadedAgent(agent("clerk", model=lambda ctx: None), settings)


def open_models():
    gc.collect()
    return sum(type(one) is HttpModel for one in gc.get_objects())


def tool(**options):
    return define_tool(lambda: None, name="t", description="Does.", **options)


def test_ten_thousand_keys_share_one_model_and_none_is_kept(provider):
    loaded, before = served(provider.url), open_models()
    models = (Model("m", auth="own", api_key=f"{KEY}{n}") for n in range(10_000))
    assert len({loaded.ready(one, False).backend.key_digest for one in models}) == 10_000
    assert open_models() - before == 1


def test_models_beyond_the_bound_are_let_go_and_all_share_their_connections(provider):
    loaded, before = served(provider.url), open_models()
    provider.script("m", Reply("ok"))
    request = ModelRequest("Help.", [Message("user", "hi")], (), None, 9, Cancellation())
    for n in range(MOST_KEPT + 20):
        model = Model("m", auth="own", api_key=f"{KEY}{n}", settings={"user": str(n)})
        backend = loaded.ready(model, False).backend
        if n % 100 == 0:
            backend.call(request, None)
    del backend
    assert open_models() - before == MOST_KEPT
    seen = provider.requests("m")
    assert [one.json["user"] for one in seen] == ["0", "100", "200"]
    assert len({one.port for one in seen}) == 1


@pytest.mark.parametrize("key", [KEY, f" {KEY}\n", SecretStr(KEY)])
def test_a_model_never_shows_its_key(key):
    model = Model("m", auth="own", api_key=key)
    assert KEY not in f"{model} {model!r} {vars(model)} {dataclasses.asdict(model)}"
    assert model.api_key.get_secret_value() == KEY


@pytest.mark.parametrize(
    ("define", "problem"),
    [
        (lambda: agent("a", model=lambda: None), "model: give a function that takes (ctx)"),
        (lambda: agent("a", fallbacks=[lambda a, b: None]), "fallbacks: give a function that"),
        (lambda: define_agent(name="a", description="Is.", instructions=lambda: ""), "takes (ctx)"),
        (lambda: agent("a", model=lambda ctx: "m", auth="opnai"), "there is no provider 'opnai'"),
        (lambda: tool(available=True), "available: give a function that takes (ctx)"),
        (lambda: tool(max_concurrency=0), "max_concurrency: give a whole number of at least 1"),
        (lambda: tool(calls_per_minute=1.5), "calls_per_minute: give a whole number"),
    ],
)
def test_a_bad_option_is_refused_before_any_run(define, problem):
    with pytest.raises(StepwellError) as raised:
        assemble([define()], Settings())
    assert problem in raised.value.message


def test_two_tools_of_one_name_cannot_have_different_limits():
    agents = [agent(f"a{most}", tools=[tool(max_concurrency=most)]) for most in (None, 1, 2)]
    assert assemble(agents[:2], Settings()).agents
    with pytest.raises(StepwellError, match="agents 'a1' and 'a2' give it different limits"):
        assemble(agents, Settings())


def test_a_local_client_replaces_a_function_with_a_model_and_a_model_with_a_function():
    agents = agent("chosen", model=lambda ctx: 1 / 0), agent("fixed", model="m", auth="openai")
    models = {"chosen": scripted_model(["hi"]), "fixed": lambda ctx: scripted_model([ctx.tenant])}
    with local_client(*agents, models=models) as client:
        runs = [client.submit(one, "go", tenant="acme") for one in agents]
        assert [run.result(30).output for run in runs] == ["hi", "acme"]
