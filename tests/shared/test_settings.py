import pytest

from stepwell import StepwellError
from stepwell_shared.settings import load_settings

CLEAN = 'retention = 60\n[providers.local]\napi = "openai-chat"\nfree = true\n'


def load(folder, text, encoding="utf-8"):
    (folder / "stepwell.toml").write_bytes(text.encode(encoding))
    return load_settings(folder)


def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path):
    saved = load(tmp_path, CLEAN.replace("\n", "\r\n\r\n"), "utf-8-sig")
    assert saved == load(tmp_path, CLEAN)
    assert set(saved.providers) == {"local", "openai", "anthropic"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("retension = 1", "Did you mean 'retention'"),
        ('[providers.a]\napi = "anthropic"\nbase_uri = "x"', "Did you mean 'base_url'"),
        ("[limits]\nmax_iteration = 3", "Did you mean 'max_iterations'"),
        ("[limits]\nmax_cost_micros = 0.5", "max_cost_micros"),
        ('[providers.a]\napi = "openai"', "providers.a.api"),
        ('[agent_sessions]\nstore = "dynamodb"', "needs table and region"),
        ("retention = ", "line 1"),
        ('redis_url = "http://:hunter2@host"', "give a redis://"),
    ],
)
def test_a_mistake_is_named_with_its_cure(tmp_path, text, words):
    with pytest.raises(StepwellError, match=r"INVALID_CONFIG: stepwell\.toml") as refusal:
        load(tmp_path, text + "\n")
    assert words in refusal.value.message and "hunter2" not in refusal.value.message


def test_a_variable_overrides_the_file_and_is_blamed_for_its_own_mistakes(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_PROVIDERS__LOCAL__MAX_CONCURRENCY", "3")
    monkeypatch.setenv("STEPWELL_LIMITS__MAX_ITERATIONS", "4")
    settings = load(tmp_path, CLEAN)
    assert (settings.providers["local"].max_concurrency, settings.limits.max_iterations) == (3, 4)
    assert settings.providers["local"].free
    monkeypatch.setenv("STEPWELL_RETENTION", "soon")
    with pytest.raises(StepwellError, match="STEPWELL_RETENTION"):
        load(tmp_path, CLEAN)
