"""The built-in aliases, and what a project's own table takes from them."""

import pytest

from stepwell import StepwellError
from stepwell_shared.settings import load_settings

VENDORS = ["gemini", "openrouter", "groq", "mistral", "deepseek"]


@pytest.fixture
def load(tmp_path):
    def providers(text=""):
        (tmp_path / "stepwell.toml").write_text(text)
        return load_settings(tmp_path).providers

    return providers


@pytest.mark.parametrize("alias", VENDORS)
def test_an_alias_reads_its_usual_variable_and_a_table_changes_only_what_it_gives(load, alias):
    usual = load()[alias]
    assert usual.api_key_env == f"{alias.upper()}_API_KEY"
    changed = load(f"[providers.{alias}]\nmax_concurrency = 2")[alias]
    assert changed == usual.model_copy(update={"max_concurrency": 2})


@pytest.mark.parametrize("alias", [*VENDORS, "ollama"])
def test_a_table_that_sets_api_inherits_nothing(load, alias):
    own = load(f'[providers.{alias}]\napi = "openai-chat"')[alias]
    assert own.model_dump(exclude_defaults=True) == {"api": "openai-chat"}


def test_openai_keeps_its_key_under_its_other_api(load):
    assert load('[providers.openai]\napi = "openai-chat"')["openai"].api_key_env == "OPENAI_API_KEY"


def test_a_vendor_s_key_is_never_sent_to_a_cloud(load):
    moved = load('[providers.anthropic]\ncloud = "bedrock"\nregion = "us-east-1"')["anthropic"]
    assert (moved.api, moved.api_key_env) == ("anthropic", None)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://localhost:11434/v1"),
        ("0.0.0.0", "http://0.0.0.0:11434/v1"),
        (":8000", "http://localhost:8000/v1"),
        (" box:8000\n", "http://box:8000/v1"),
        ("[::1]", "http://[::1]:11434/v1"),
        ("https://box/ollama/", "https://box/ollama/v1"),
    ],
)
def test_ollama_is_where_its_own_variable_says(load, monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert (load()["ollama"].base_url, load()["ollama"].free) == (url, True)


def test_ollama_may_be_given_prices(load):
    assert not load("[providers.ollama]\nprices.m = { input = 1, output = 1 }")["ollama"].free


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('cloud = "azure"', "needs base_url"),
        ('cloud = "bedrock"', "region goes with"),
        ('region = "eu"', "region goes with"),
        ('cloud = "vertex"\nregion = "eu"', "project goes with"),
        ('cloud = "bedrock"\nregion = "evil.example/"', "providers.a.region"),
        ("tokens_per_minute = 0", "providers.a.tokens_per_minute"),
    ],
)
def test_a_mistake_in_a_table_is_named(load, keys, words):
    with pytest.raises(StepwellError, match=f"INVALID_CONFIG.*{words}"):
        load(f'[providers.a]\napi = "anthropic"\n{keys}')
