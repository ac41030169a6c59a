"""A new user's commands, on the private Redis and a worker that the command starts."""

import json
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from stepwell.cli import MODULES
from stepwell.cli.project.init import TEMPLATES
from stepwell_shared.settings import BUILT_IN_PROVIDERS
from tests.cli.shell import Terminal, as_json, processes_in, refusal, stepwell
from tests.support.redis_server import free_port
from tests.support.waiting import wait_for

NEEDS_APPROVAL = """
from stepwell import ToolCall, define_agent, define_tool
from stepwell.testing import scripted_model

@define_tool(effects="write", needs_approval=True, queue="special")
def send() -> str:
    "Send it."
    print("sending now")
    return "sent"

model = scripted_model([ToolCall("send", {}), lambda request: request.messages[-1].content])
sender = define_agent(name="sender", description="S.", model=model, instructions="S.", tools=[send])
"""
KEYED = """
from stepwell import define_agent
a = define_agent(name="a", description="A.", model="gpt-6-luna", auth="openai", instructions="A.")
"""


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def test_importing_and_asking_for_help_load_nothing_heavy():
    loaded = python(
        "import sys, stepwell.cli\n"
        "stepwell.cli.main(['--help'], standalone_mode=False)\n"
        "print(*sys.modules)"
    ).split()
    assert {"celery", "redis", "pydantic", "rich", "httpx2", "msgspec"}.isdisjoint(loaded)


@pytest.mark.parametrize("command", MODULES)
def test_every_listed_command_has_help(tmp_path, command):
    assert f" {command} [OPTIONS]" in stepwell(tmp_path, command, "--help").stdout


def test_a_mistyped_command_gets_the_nearest(tmp_path):
    assert "Did you mean 'doctor'?" in stepwell(tmp_path, "docter", status=2).stderr


@pytest.mark.parametrize(
    ("options", "answer"), [([], "2 + 3 is 5"), (["--example"], "Shall I refund it?")]
)
def test_the_command_that_init_suggests_works_and_leaves_nothing_running(tmp_path, options, answer):
    suggested = stepwell(tmp_path, "init", "my project", *options).stdout.splitlines()
    (_, folder), (_, *command) = map(shlex.split, suggested[-2:])
    assert answer in stepwell(tmp_path / folder, *command).stdout
    wait_for(lambda: not processes_in(tmp_path), "the private Redis's keeper to go")


def test_init_overwrites_nothing_and_writes_no_part(tmp_path):
    (tmp_path / "agents").mkdir()
    (mine := tmp_path / "agents/assistant.py").write_text("mine")
    assert "agents/assistant.py exists" in refusal(tmp_path, "init")
    assert mine.read_text() == "mine"
    assert not (tmp_path / "stepwell.toml").exists()
    assert "Name another folder" in refusal(tmp_path, "init", str(mine))


def test_outside_a_project_the_cure_is_init_and_nothing_is_written(tmp_path):
    assert "stepwell init" in refusal(tmp_path, "run", "assistant", "hi")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("agents/b.py", "\nx = (", "INVALID_CONFIG: agents/b.py, line 2: SyntaxError"),
        ("agents/b.py", KEYED, "OPENAI_API_KEY is not set"),
        ("stepwell.toml", "retension = 5", "Did you mean 'retention'?"),
    ],
    ids=["broken-file", "missing-key", "mistyped-setting"],
)
def test_a_bad_project_gets_one_line_that_names_the_place(project, file, text, message):
    (project / file).write_text(text)
    [line] = refusal(project, "run", "assistant", "hi").splitlines()
    assert message in line


def test_an_unreachable_redis_is_named_without_its_password(project):
    place = f"127.0.0.1:{free_port()}"
    env = {"STEPWELL_REDIS_URL": f"redis://:hunter2@{place}"}
    said = refusal(project, "run", "assistant", "hi", env=env)
    assert f"can't reach Redis at redis://{place}" in said
    assert "hunter2" not in said


def test_an_agent_that_was_deleted_is_refused_though_redis_remembers_it(project):
    (file := project / "agents/sender.py").write_text(NEEDS_APPROVAL)
    stepwell(project, "submit", "sender", "go")
    file.unlink()
    assert "this project has no agent 'sender'" in refusal(project, "run", "sender", "go")


def test_a_run_outlives_its_worker_and_reaches_a_tool_on_another_queue(project):
    (project / "agents/sender.py").write_text(NEEDS_APPROVAL)
    with Terminal(project, "run", "sender", "go") as terminal:
        terminal.expect("wants to call")
        for process in processes_in(project):
            with suppress(psutil.NoSuchProcess):
                if "worker" in process.cmdline():
                    process.kill()
        terminal.answer("Approve?", "y")
        terminal.expect("worker | sending now")
        assert terminal.exit_status() == 0


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, "cancelled"), (signal.SIGKILL, "waiting")]
)
def test_however_run_is_stopped_it_leaves_nothing_running(project, stop, status):
    (project / "agents/sender.py").write_text(NEEDS_APPROVAL.replace(', queue="special"', ""))
    with Terminal(project, "run", "sender", "go") as terminal:
        terminal.expect("Approve?")
        # The command, a worker and its supervisor, Redis and its keeper.
        assert len(processes_in(project)) == 5
        terminal.process.send_signal(stop)
        assert terminal.exit_status() != 0
        wait_for(lambda: not processes_in(project), "everything to stop")
        assert "Traceback" not in terminal.screen
    assert [run["status"] for run in as_json(project, "runs", "list")] == [status]


def test_a_terminal_that_has_only_ascii_still_gets_its_result(project):
    shown = python(
        "import sys, stepwell.cli; sys.stdout.reconfigure(encoding='ascii'); stepwell.cli.main()",
        "doctor",
        cwd=project,
    )
    assert "0 problems" in shown


def test_the_demo_asks_on_a_terminal_and_a_no_refunds_nothing(tmp_path):
    with Terminal(tmp_path, "demo", env={"TMPDIR": str(tmp_path)}) as terminal:
        terminal.answer("Approve?", "n")
        terminal.answer("Reason", "")
        terminal.expect("the refund was not approved")
        terminal.expect("The bank's statement has 0 payments.")
        assert terminal.exit_status() == 0
        assert "kill -9" not in terminal.screen
    assert list(tmp_path.iterdir()) == []


def test_the_demo_keeps_away_from_a_configured_redis(tmp_path, redis_server):
    env = {"STEPWELL_REDIS_URL": redis_server.url, "STEPWELL_NAMESPACE": "production"}
    with Terminal(tmp_path, "demo", "--json", env=env) as terminal:
        terminal.answer("Approve?", "y")
        assert terminal.exit_status() == 0
        turns = json.loads(re.search(r'\[\{"id".*\]', terminal.screen)[0])
    assert turns[1]["output"].startswith("Refunded $80")
    assert list(redis_server.raw.scan_iter("production:*")) == []


def test_the_demo_names_every_alias_that_its_model_may_have(tmp_path):
    said = refusal(tmp_path, "demo", "--model", "claude-sonnet-5-5")
    assert [alias for alias in BUILT_IN_PROVIDERS if alias not in said] == []


def test_the_example_stays_under_forty_lines():
    assert len((TEMPLATES / "support_desk/agents/support.py").read_text().splitlines()) < 40
