import os

import pytest

from stepwell import StepwellError
from stepwell_shared.settings import BUILT_IN_PROVIDERS, load_settings

CLEAN = 'retention = 60\n[providers.local]\napi = "openai-chat"\nfree = true\n'


def load(folder, text, encoding="utf-8"):
    (folder / "stepwell.toml").write_bytes(text.encode(encoding))
    return load_settings(folder)


def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path):
    saved = load(tmp_path, CLEAN.replace("\n", "\r\n\r\n"), "utf-8-sig")
    assert saved == load(tmp_path, CLEAN)
    assert set(saved.providers) == {"local", *BUILT_IN_PROVIDERS}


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


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("namespace = shop", 2, 'Put text in "double quotes"'),
        ("task_events = False", 2, "lower case"),
        ("retention = 60s", 2, "no unit or comma"),
        ("retention: 60", 2, "key = value"),
        ('redis_url = "redis://:hunter2@host', 2, "quote is not closed"),
        ("redis_url = 'redis://:hunter2@host\nretention = 1", 2, "quote is not closed"),
        ("namespace = \u201cshop\u201d", 2, "curly quotes"),
        ("retention =\xa060", 2, "U+00A0"),
        ('namespace = "C:\\Users"', 2, "backslash"),
        ("[timing]\nlease = 1\nlease = 2", 4, "given before"),
        ("[timing]\n[timing]", 3, "given before"),
        ("[timing\nlease = 1", 2, "not closed"),
        ('permissions = [\n"a",\n"b"', 2, "list is not closed"),
        ('permissions = [\n"a"\n"b"]', 4, "commas"),
        ("// retention = 1", 2, "Begin a comment with #"),
        ('permissions = [\n"a",\n]\n[timing]\nlease = 0\nretry_delay = 1', 6, "timing.lease"),
        ("[limits]\nmax_iterations = 3\nmax_depht = 1", 4, "Did you mean 'max_depth'"),
        ('[timing]\nredis_url = "redis://:hunter2@host"', 3, "Move redis_url up"),
        ("retention = 1\n[providers.a]\nfree = true", 3, "providers.a.api"),
        ('agents = "orders.agents"', 2, "give a list"),
        ('agents = ["orders/agents.py"]', 2, "as it is imported"),
        ("agents = []", 2, "name a module"),
    ],
)
def test_a_mistake_is_told_by_line_in_plain_words(tmp_path, text, line, words):
    with pytest.raises(StepwellError, match=rf"stepwell\.toml, line {line}: ") as refusal:
        load(tmp_path, f"# Settings\n{text}\n".replace("\n", "\r\n"))
    assert words in refusal.value.message and "hunter2" not in refusal.value.message


def test_the_nearest_pyproject_counts_only_if_it_has_the_table(tmp_path, monkeypatch):
    (inner := tmp_path / "shop/library/broken").mkdir(parents=True)
    (tmp_path / "stepwell.toml").write_text("retention = 1")
    (tmp_path / "shop/pyproject.toml").write_text("[tool.stepwell]\nretention = 2", "utf-8-sig")
    (inner.parent / "pyproject.toml").write_text('[project]\ndependencies = ["stepwell"]')
    (inner / "pyproject.toml").write_text('[project\ndependencies = ["stepwell"]')
    monkeypatch.chdir(inner)
    settings = load_settings()
    assert (settings.retention, settings.file) == (2, tmp_path / "shop/pyproject.toml")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[tool.stepwell]\nretension = 1", "pyproject.toml, line 3: unknown key 'retension'"),
        ("[tool.stepwell.timing]\nlease = 0", "pyproject.toml, line 3: timing.lease"),
        ("[tool.stepwell]\nretention = soon", "pyproject.toml, line 3: a value"),
        ("[tool.stepwell.limits]\nmax-iterations = 1", "pyproject.toml, line 3: limits: unknown"),
        ("[tool.stepwell]\n[limits]\nmax_iterations = 1", "line 3: limits is outside"),
        ("[tool.stepwell]\n[providers.mine]\nfree = true", "line 3: providers is outside"),
        ("[[tool.stepwell]]", "pyproject.toml, line 2: write the settings under"),
    ],
)
def test_a_mistake_in_pyproject_names_that_file(tmp_path, text, words):
    (tmp_path / "pyproject.toml").write_text(f"[project]\n{text}\n")
    with pytest.raises(StepwellError, match=words):
        load_settings(tmp_path)


def test_settings_in_both_files_are_refused(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.stepwell]")
    with pytest.raises(StepwellError, match=r"both stepwell\.toml and \[tool\.stepwell\]"):
        load(tmp_path, CLEAN)


def test_the_env_file_lies_between_the_environment_and_the_settings_file(tmp_path, monkeypatch):
    saved = (
        "export STEPWELL_NAMESPACE=${STAGE}-shop\r\n\r\n"
        "STEPWELL_RETENTION=5\r\n"
        'STEPWELL_PROVIDERS__LOCAL__MAX_CONCURRENCY = "3" # a comment\r\n'
        "STAGE=test\r\nSTEPWELL_PROJECT=/nowhere\r\nanother tool's line\r\n"
    )
    (tmp_path / ".env").write_bytes(saved.encode("utf-8-sig") + b"# caf\xe9")
    monkeypatch.setenv("STEPWELL_RETENTION", "7")
    monkeypatch.setenv("STAGE", "live")
    before = dict(os.environ)
    settings = load(tmp_path, CLEAN)
    assert (settings.namespace, settings.retention) == ("live-shop", 7)
    assert (settings.providers["local"].max_concurrency, settings.providers["local"].free) == (
        3,
        True,
    )
    assert os.environ == before


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('A=1\n\n\nSTEPWELL_REDIS_URL="redis://:hunter2@host\n', r"\.env, line 4: "),
        ("STEPWELL_RETENTION=soon", r"STEPWELL_RETENTION in \.env: "),
    ],
)
def test_a_broken_setting_in_the_env_file_is_not_skipped(tmp_path, text, words):
    (tmp_path / ".env").write_text(text)
    with pytest.raises(StepwellError, match=words) as refusal:
        load(tmp_path, CLEAN)
    assert "hunter2" not in refusal.value.message
