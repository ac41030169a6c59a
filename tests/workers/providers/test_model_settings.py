"""A setting that the provider would refuse either works or stops the worker as it starts."""

import pytest

from stepwell import Limits, Model, ModelError, StepwellError
from stepwell_shared.settings import Settings
from stepwell_workers.project.loading import LoadedAgent
from tests.support.agents import agent
from tests.support.provider_server import Failure, Reply
from tests.workers.providers.wire import call, failure, model

LOCAL = {"api": "anthropic", "base_url": "http://127.0.0.1:9", "free": True}


def served(name, settings, limits=None, **provider):
    mine = agent("mine", model=Model(name, auth="local", settings=settings), limits=limits)
    return LoadedAgent(mine, Settings(providers={"local": LOCAL | provider}))


@pytest.mark.parametrize("name", ["claude-sonnet-5-5", "us.anthropic.claude-opus-4-7-v1"])
@pytest.mark.parametrize("setting", ["temperature", "top_p", "top_k"])
def test_sampling_is_refused_for_a_claude_that_has_none(name, setting):
    with pytest.raises(StepwellError, match=f"INVALID_CONFIG.*remove '{setting}'"):
        served(name, {setting: 1})


@pytest.mark.parametrize("name", ["claude-haiku-4-5", "claude-sonnet-4-20250514", "qwen"])
def test_an_older_model_gets_sampling_under_the_version_that_has_it(server, name):
    call(model(server, "anthropic", Reply("Hi"), id=name, settings={"temperature": 0}))
    [sent] = server.requests(name)
    assert (sent.json["temperature"], sent.headers["anthropic-version"]) == (0, "2023-06-01")


def test_sampling_is_refused_under_a_version_that_the_project_pins():
    with pytest.raises(StepwellError, match="anthropic-version"):
        served("claude-haiku-4-5", {"top_k": 1}, headers={"Anthropic-Version": "2026-10-21"})


@pytest.mark.parametrize("budget", [1023, 4096])
def test_a_thinking_budget_must_fit_under_the_output_cap(budget):
    with pytest.raises(StepwellError, match=r"budget_tokens.*max_output_tokens, which is 4,096"):
        served("claude-haiku-4-5", {"thinking": {"type": "enabled", "budget_tokens": budget}})
    roomy = {"thinking": {"type": "enabled", "budget_tokens": budget + 1}}
    assert served("claude-haiku-4-5", roomy, Limits(max_output_tokens=8000)).backends


@pytest.mark.parametrize(
    ("status", "words", "is_unknown"),
    [
        (404, "model: claude-sonnet-4-5", True),
        (404, "The model `gpt-9` does not exist or you do not have access to it.", True),
        (404, "The API deployment for this resource does not exist.", True),
        (404, "models/gemini-1.5-pro is not found for API version v1beta", True),
        (400, "The model `mixtral` has been decommissioned and is no longer supported.", True),
        (400, "acme/big is not a valid model ID", True),
        (400, "The provided model identifier is invalid.", True),
        (400, "Model Not Exist", True),
        (404, "Not Found", False),
        (400, "Unsupported parameter: 'top_k' is not supported with this model.", False),
    ],
)
def test_a_model_that_the_provider_does_not_know_is_called_that(server, status, words, is_unknown):
    error = failure(model(server, "anthropic", Failure(status, words)))
    [backend] = served("m", {}).backends
    assert ("doesn't know this model" in backend.cure(error)) == is_unknown
    assert "doesn't know" not in backend.cure(ModelError("unavailable", words))


@pytest.mark.parametrize(
    ("status", "words", "cure"),
    [
        (400, "API key not valid. Please pass a valid API key.", "api_key_env"),
        (400, "Please pass a valid API key", "api_key_env"),
        (400, "Incorrect API key provided", "api_key_env"),
        (400, "Your credit balance is too low to access the Anthropic API.", "Add credit"),
        (402, "Insufficient Balance", "Add credit"),
        (404, "Resource not found", "base_url"),
        (429, "You exceeded your current quota", "requests_per_minute"),
        (400, "Unsupported parameter: 'top_k'", "settings"),
    ],
)
def test_a_wrong_key_address_or_balance_is_not_blamed_on_the_model(server, status, words, cure):
    error = failure(model(server, "openai-chat", Failure(status, words)))
    assert cure in served("m", {}).backends[0].cure(error)


@pytest.mark.parametrize("alias", ["groq", "deepseek", "ollama"])
def test_a_vendor_s_key_and_prompts_never_go_to_the_maker_of_its_api(alias, api, monkeypatch):
    monkeypatch.setenv("KEY", "not-a-real-key")
    settings = Settings(providers={alias: {"api": api, "api_key_env": "KEY", "free": True}})
    with pytest.raises(StepwellError, match=rf"INVALID_CONFIG.*providers\.{alias}\.base_url"):
        LoadedAgent(agent("mine", model=Model("m", auth=alias)), settings)
