import pytest

from stepwell.cli.project.demo import REAL_MODEL
from stepwell_broker.queue.celery_app import make_app
from tests.cli.shell import as_json, stepwell
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for

AGENT = """
from stepwell import define_agent, define_tool

@define_tool(queue="gpu")
def draw() -> str:
    "Draw."

{name} = define_agent(
    name="{name}", description="A.", model="{model}", auth="{auth}", instructions="A.", tools=[draw]
)
"""


def findings(folder, level, **options):
    found = as_json(folder, "doctor", **options)
    return [f"{one['message']} {one['cure']}" for one in found if one["level"] == level]


def says(found, *parts):
    return any(all(part in text for part in parts) for text in found)


def add_agent(project, name, model="gpt-6-luna", auth="openai"):
    (project / f"agents/{name}.py").write_text(AGENT.format(name=name, model=model, auth=auth))


def test_a_new_project_is_healthy(project):
    assert stepwell(project, "doctor").stdout.endswith("0 problems, 0 warnings.\n")


@pytest.mark.parametrize("model", [REAL_MODEL, "openai:gpt-6-luna"])
def test_the_example_loads_on_the_real_models_that_it_suggests(tmp_path, model):
    stepwell(tmp_path, "init", "--example")
    env = {"SUPPORT_MODEL": model, "OPENAI_API_KEY": "sk-test", "ANTHROPIC_API_KEY": "sk-test"}
    assert stepwell(tmp_path, "doctor", env=env).stdout.endswith("0 problems, 0 warnings.\n")


def test_a_live_worker_is_seen(desk):
    assert says(findings(desk.folder, "ok"), "Queue 'stepwell' has 1 worker")


def test_a_step_is_sent_round_trip_and_shows_a_worker_that_is_listed_but_takes_none(new_fleet):
    fleet = new_fleet(module="tests.cli.desk", by_command=True)
    fleet.start_worker("--queues", "stepwell,gpu")
    app = make_app(fleet.store.url, fleet.store.settings)
    wait_for(lambda: app.control.cancel_consumer("gpu", reply=True, limit=1), "the worker")

    found = as_json(fleet.folder, "doctor", env=fleet.env, status=1)

    said = [f"{one['level']}: {one['message']}" for one in found]
    assert "ok: A step sent to queue 'stepwell' was done." in said
    assert says(said, "problem: A step sent to queue 'gpu' was not claimed")
    assert not [key for key in sorted(fleet.keys()) if key.startswith(("run", "retained", "lane:"))]


def test_every_agent_s_fault_is_told_not_only_the_first(project):
    add_agent(project, "keyless", "claude-sonnet-5-5", "anthropic")
    add_agent(project, "unpriced", "no-such-model")
    found = findings(project, "problem", env={"OPENAI_API_KEY": "sk-test"}, status=1)
    assert says(found, "'keyless'", "ANTHROPIC_API_KEY")
    assert says(found, "'unpriced'", "price")


def test_runs_that_would_be_blocked_are_a_warning(project):
    add_agent(project, "paid")
    (project / "stepwell.toml").write_text('permissions = ["model:scripted"]')
    found = findings(project, "warning", env={"OPENAI_API_KEY": "sk-test"})
    assert says(found, "assistant is denied tool:add")
    assert says(found, "paid has a paid model", "max_cost_micros")


def test_each_queue_in_use_needs_a_worker_and_each_agent_too(desk, project):
    add_agent(project, "painter")
    env = {"STEPWELL_REDIS_URL": desk.redis.url, "STEPWELL_NAMESPACE": desk.namespace}
    found = findings(project, "problem", env=env | {"OPENAI_API_KEY": "sk-test"}, status=1)
    assert says(found, "stepwell worker --queues gpu")
    assert says(found, "No live worker has agent 'painter'")


@pytest.mark.parametrize(
    ("options", "level", "cure"),
    [
        (["--appendonly", "no"], "problem", "appendonly yes"),
        (["--maxmemory-policy", "allkeys-lru"], "problem", "noeviction"),
        (["--appendfsync", "everysec"], "warning", "Set `appendfsync always`"),
        (["--rename-command", "CONFIG", ""], "warning", "won't tell its appendfsync"),
        (["--maxmemory", "100kb"], "warning", "Raise maxmemory"),
    ],
)
def test_a_redis_that_would_break_a_promise_gets_its_cure(tmp_path, options, level, cure):
    with RedisServer(tmp_path, *options, password="hunter2") as server:
        env = {"STEPWELL_REDIS_URL": server.url}
        assert says(findings(tmp_path, level, env=env, status=1), cure)
        assert "hunter2" not in stepwell(tmp_path, "doctor", env=env, status=1).output


def test_a_bad_project_file_is_a_finding(project):
    (project / "stepwell.toml").write_text("retension = 5")
    assert says(findings(project, "problem", status=1), "Did you mean 'retention'?")


WORKFLOW = """
from stepwell import Flow, Limits, define_workflow

@define_workflow(agents=["painter"], limits=Limits({limits}))
async def studio(flow: Flow) -> None:
    "Paint."
"""


@pytest.mark.parametrize("limits", ["", "max_cost_micros=1"])
def test_a_workflow_needs_a_cost_limit_for_its_paid_delegate(project, limits):
    (project / "stepwell.toml").write_text("")
    add_agent(project, "painter")
    (project / "agents/studio.py").write_text(WORKFLOW.format(limits=limits))
    warnings = findings(project, "warning", env={"OPENAI_API_KEY": "not-a-real-key"})
    assert says(warnings, "studio delegates to painter", "no cost limit") == (not limits)


def test_a_file_store_is_tried_and_nothing_is_left_in_it(project):
    with (project / "stepwell.toml").open("a") as settings:
        settings.write('\n[files]\nurl = "kept"\n')
    (project / "kept").write_text("A file is where the folder should be.")
    assert says(findings(project, "problem", status=1), "the file store", "Check files.url")
    (project / "kept").unlink()
    assert says(findings(project, "ok"), "kept", "read and deleted")
    assert not [path for path in project.glob("kept/**/*") if path.is_file()]
