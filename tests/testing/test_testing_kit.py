import pytest

from stepwell import Limits, ModelError, StepwellError, ToolCall, define_agent, define_tool
from stepwell.testing import scripted_model
from tests.support.agents import agent


def test_the_fixture_runs_a_tool_that_only_the_test_knows(stepwell_client):
    seen = []

    @define_tool(effects="write", queue="special")
    def note(text: str) -> str:
        """Note text."""
        seen.append(text)
        return "noted"

    script = [ToolCall("note", {"text": "hello"}), lambda request: request.messages[-1].content]
    noter = agent("noter", script, tools=[note])
    outcome = stepwell_client(noter).submit(noter, "go").result(30)
    assert (outcome.output, seen) == ("noted", ["hello"])


def test_a_real_agent_is_served_on_a_script_and_needs_no_key(stepwell_client, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    real = define_agent(
        name="real", description="Is real.", instructions="Help.", model="gpt-6-luna", auth="openai"
    )
    client = stepwell_client(real, models={"real": scripted_model(["hi"], cost_micros=7)})
    outcome = client.submit("real", "go", limits=Limits(max_cost_micros=10)).result(30)
    assert (outcome.output, outcome.cost_micros) == ("hi", 7)


def test_with_no_agents_the_project_s_are_served_apart_from_its_redis(
    stepwell_client, tmp_path, monkeypatch
):
    (tmp_path / "agents").mkdir()
    (tmp_path / "stepwell.toml").write_text('redis_url = "unix:///nowhere"\npermissions = []')
    (tmp_path / "agents/one.py").write_text(
        "from tests.support.agents import agent\none = agent('one', ['hi'])"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert stepwell_client().submit("one", "go").result(30).error.code == "PERMISSION_DENIED"


def test_a_model_for_an_unknown_agent_is_refused(stepwell_client):
    with pytest.raises(StepwellError, match="Did you mean 'one'"):
        stepwell_client(agent("one"), models={"ones": scripted_model(["hi"])})


def test_a_model_that_is_none_or_two_agents_of_one_name_are_refused(stepwell_client):
    with pytest.raises(StepwellError, match=r"models\['one'\]: give a Model"):
        stepwell_client(agent("one"), models={"one": "gpt-6-luna"})
    with pytest.raises(StepwellError, match="2 agents are named 'one'"):
        stepwell_client(agent("one"), agent("one"))


def test_a_script_goes_on_across_turns_and_starts_again_when_it_is_used_up(stepwell_client):
    client = stepwell_client(agent("talker", ["one", "two"]))
    runs = [client.submit("talker", "go", session_id="s") for _ in range(3)]
    assert [run.result(30).output for run in runs] == ["one", "two", "one"]


def test_a_script_that_runs_out_or_raises_fails_the_run(stepwell_client):
    short = agent("short", [ToolCall("missing", {})])
    broken = agent("broken", [ModelError("refused", "no")])
    client = stepwell_client(short, broken)
    assert "script has 1 steps" in client.submit(short, "go").result(30).error.message
    assert "(refused): no" in client.submit(broken, "go").result(30).error.message
