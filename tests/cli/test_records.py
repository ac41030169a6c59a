"""`budgets`, `sessions` and `agent`."""

import tomllib

import pytest

from stepwell.client.resources.budgets import Budgets
from stepwell_shared.errors import StepwellError
from tests.cli.shell import as_json, refusal, stepwell


def test_a_budget_shows_what_its_runs_spent_and_keeps_its_period(desk):
    stepwell(desk.folder, "budgets", "set", "team", "$0.50", "--period", "month")
    stepwell(desk.folder, "run", "boss", "go", "--budget", "team")
    budget = as_json(desk.folder, "budgets", "set", "team", "1")
    assert (budget["limit_micros"], budget["spent_micros"]) == (1_000_000, 30_000)
    for command in (["show", "team"], ["list"]):
        rows = stepwell(desk.folder, "budgets", *command).stdout.splitlines()
        assert ["team", "month", "$1.00", "$0.03", "$0.00", "$0.97"] in [
            row.split()[:6] for row in rows
        ]


def test_a_budget_whose_period_could_not_be_read_is_left_as_it_was(desk, monkeypatch):
    def away(self, name):
        raise StepwellError("UNAVAILABLE", "Redis is away.")

    stepwell(desk.folder, "budgets", "set", "daily", "1", "--period", "day")
    with monkeypatch.context() as patched:
        patched.setattr(Budgets, "get", away)
        assert "UNAVAILABLE" in refusal(desk.folder, "budgets", "set", "daily", "2")
    assert as_json(desk.folder, "budgets", "show", "daily")["period"] == "day"


@pytest.mark.parametrize("amount", ["-5", "five", "nan", "1,50", "0.0000001", ""])
def test_a_bad_amount_sets_no_budget(desk, amount):
    assert "limit of budget 'bad'" in refusal(desk.folder, "budgets", "set", "bad", amount)
    assert "NOT_FOUND" in refusal(desk.folder, "budgets", "show", "bad")


def test_a_session_is_listed_read_and_deleted_by_its_user_alone(desk):
    stepwell(desk.folder, "run", "echo", "hello", "--session", "s1", "--user", "ana")
    [listed] = as_json(desk.folder, "sessions", "list", "echo", "--user", "ana")
    assert (listed["id"], listed["message_count"]) == ("s1", 2)
    shown = stepwell(desk.folder, "sessions", "show", "echo", "s1", "--user", "ana").stdout
    assert shown.split() == ["user", "hello", "assistant", "hello"]
    for verb in ("show", "delete"):
        assert "NOT_FOUND" in refusal(desk.folder, "sessions", verb, "echo", "s1", "--user", "bo")
        assert "--user" in refusal(desk.folder, "sessions", verb, "echo", "s1")
    stepwell(desk.folder, "sessions", "delete", "echo", "s1", "--user", "ana")
    assert as_json(desk.folder, "sessions", "list", "echo", "--user", "ana") == []


def test_a_producer_with_no_agent_code_lists_what_workers_published(desk, tmp_path):
    env = {"STEPWELL_REDIS_URL": desk.redis.url, "STEPWELL_NAMESPACE": desk.namespace}
    assert '{"a": integer, "b": integer}' in stepwell(tmp_path, "agent", "list", env=env).stdout
    grants = as_json(tmp_path, "agent", "list", "--grants", env=env)
    assert grants["manager"] == ["model:scripted", "agent:payer"]


def test_grants_are_printed_as_toml_and_need_no_key(project):
    (project / "agents/real.py").write_text(
        "from stepwell import define_agent\nprint('importing')\n"
        "a = define_agent(name='a', description='A.', model='gpt-6-luna', auth='openai', "
        "instructions='Work.')"
    )
    printed = tomllib.loads(stepwell(project, "agent", "list", "--grants").stdout)
    assert printed == {"permissions": ["model:openai", "model:scripted", "tool:add"]}
