"""A project inside an application: settings in pyproject.toml, its own modules, and `.env`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from stepwell import Model, ModelError
from stepwell.cli.environment import env_file_for
from stepwell_shared.settings import load_settings
from stepwell_workers.models.backends import open_backend
from tests.cli.shell import Terminal, refusal, stepwell
from tests.support.fleet import Fleet

AGENTS = """
import os
from stepwell import ToolCall, define_agent, define_tool
from stepwell.testing import scripted_model
from store import stock

def look() -> str:
    "Look."
    return f"{__name__} {stock.COUNT} {os.environ['STORE_KEY']} {os.environ['STORE_STAGE']}"

def told(request):
    return "; ".join(message.content for message in request.messages if message.role == "tool")

clerk = define_agent(
    name="clerk",
    description="Looks.",
    instructions_file="clerk.md",
    model=scripted_model([ToolCall("look", {}), ToolCall("apart", {}), told]),
    tools=[define_tool(look), define_tool(look, name="apart", isolation=ISOLATION)],
)
"""
SEEN = "store.bots.clerk 3 from-file real"
IN_A_TEST = """
def test_it(stepwell_client):
    from store import stock
    stock.COUNT = 4
    assert "clerk 4 " in stepwell_client().submit("clerk", "hi").result(60).output
"""
PAID = "from stepwell import *\na = define_agent(name='a', description='A.', instructions='A.', {})"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def store(redis_server, tmp_path):
    with Fleet(tmp_path, redis_server, env={"STORE_STAGE": "real"}, by_command=True) as fleet:
        shutil.rmtree(tmp_path / "agents")
        (tmp_path / "stepwell.toml").unlink()
        settings = f'agents = ["store.bots"]\nnamespace = "{fleet.namespace}"'
        variables = f"STEPWELL_REDIS_URL={redis_server.url}\nSTORE_KEY=from-file\nSTORE_STAGE=no\n"
        files = {
            "pyproject.toml": f'[project]\nname = "store"\n[tool.stepwell]\n{settings}\n',
            ".env": variables,
            "store/__init__.py": "",
            "store/stock.py": "COUNT = 3",
            "store/bots/clerk.py": AGENTS.replace("ISOLATION", '"process"'),
            "store/bots/clerk.md": "Look.",
            "store/bots/__main__.py": "raise SystemExit('a program was run')",
        }
        write(tmp_path, files)
        yield fleet
    for name in [name for name in sys.modules if name.partition(".")[0] == "store"]:
        del sys.modules[name]


@pytest.mark.parametrize("command", ["stepwell", "celery -A stepwell.celery"])
def test_a_worker_and_its_children_have_the_application_s_modules_and_env_file(store, command):
    store.wait_until_listed(store.spawn(*command.split(), "worker"))
    answer = stepwell(store.folder / "store", "run", "clerk", "hi").stdout
    assert answer.strip() == f"{SEEN}; {SEEN}"
    assert "pyproject.toml is valid" in stepwell(store.folder, "doctor").stdout
    assert "look, apart" in stepwell(store.folder / "store", "agent", "list").stdout


def test_with_no_redis_named_run_starts_the_project_s_own(store):
    store.write(".env", "STORE_KEY=from-file\nSTORE_STAGE=real")
    assert SEEN in stepwell(store.folder, "run", "clerk", "hi").stdout


def test_the_fixture_serves_the_very_modules_that_a_test_imports(store):
    plain = AGENTS.replace("ISOLATION", '"thread"')
    write(store.folder, {"store/bots/clerk.py": plain, "test_it.py": IN_A_TEST})
    command, env = [sys.executable, "-m", "pytest"], store.env | {"STORE_KEY": "k"}
    done = subprocess.run(command, cwd=store.folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_dev_picks_up_a_changed_env_file_and_instructions(store):
    options = ("--port", "0", "--flower-port", "0")
    with Terminal(store.folder, "dev", *options, env={"STORE_STAGE": "real"}) as terminal:
        terminal.expect("Watching for changes")
        store.write(".env", (store.folder / ".env").read_text().replace("from-file", "edited"))
        terminal.expect(".env changed")
        terminal.expect("Agents")
        assert "clerk 3 edited real" in store.run("clerk").output
        store.write("store/bots/clerk.md", "")
        terminal.expect("clerk.md is empty")
        for child in psutil.Process(terminal.process.pid).children():
            assert "STORE_KEY" not in child.environ()


def test_a_library_leaves_its_host_s_environment_alone(store):
    program = (
        "import os, stepwell, stepwell.celery\n"
        "print(list(stepwell.Client().agents.list()), 'STORE_KEY' in os.environ)"
    )
    command = [sys.executable, "-c", program]
    assert subprocess.check_output(command, cwd=store.folder, env=store.env) == b"[] False\n"


@pytest.mark.parametrize(
    ("command", "taken"),
    [
        ("worker", {"OPENAI_API_KEY", "OPS_TOKEN", "FLOWER_BASIC_AUTH"}),
        ("serve", {"OPS_TOKEN"}),
        ("flower", {"FLOWER_BASIC_AUTH"}),
        ("dispatcher", set()),
    ],
)
def test_only_a_worker_among_the_services_takes_the_keys(tmp_path, monkeypatch, command, taken):
    token = '[server.tokens.ops]\nroles = ["read"]\nsecret_env = "OPS_TOKEN"'
    variables = "OPENAI_API_KEY=a\nOPS_TOKEN=b\nFLOWER_BASIC_AUTH=c:d"
    write(tmp_path, {"stepwell.toml": token, ".env": variables})
    monkeypatch.chdir(tmp_path)
    before = set(os.environ)
    with env_file_for(command):
        assert set(os.environ) - before == taken


def test_an_unreadable_env_file_is_skipped(project, monkeypatch):
    def read_text(file, *arguments, **options):
        if not file.stat().st_mode & 0o444:
            raise PermissionError(13, "Permission denied")
        return as_usual(file, *arguments, **options)

    # Root can read any file.
    as_usual = Path.read_text
    monkeypatch.setattr(Path, "read_text", read_text)
    (project / ".env").write_text("STEPWELL_RETENTION=soon")
    (project / ".env").chmod(0)
    assert ".env is skipped" in stepwell(project, "doctor").stdout


def test_a_bad_line_of_the_env_file_is_named_and_never_shown(project):
    (project / ".env").write_text('A=1\n\nOPENAI_API_KEY="hunter2\n')
    said = stepwell(project, "agent", "list").stderr
    assert ".env, line 3 is skipped" in said and "hunter2" not in said


def test_a_virtual_environment_named_env_is_no_mistake(project):
    (project / ".env").mkdir()
    assert stepwell(project, "agent", "list").stderr == ""


@pytest.mark.parametrize(
    ("before", "after"), [(None, ".env\n"), ("a", "a\n.env\n"), (".env\r\nb", ".env\r\nb")]
)
def test_init_keeps_the_env_file_out_of_git(tmp_path, before, after):
    if before:
        (tmp_path / ".gitignore").write_bytes(before.encode())
    stepwell(tmp_path, "init")
    assert (tmp_path / ".gitignore").read_bytes() == after.encode()


def test_init_does_not_give_a_project_a_second_settings_file(store):
    assert "has [tool.stepwell]" in refusal(store.folder, "init")
    assert not (store.folder / "stepwell.toml").exists()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("\n1 / 0", "store/bots/clerk.py, line 2: ZeroDivisionError"),
        (None, "there is no module 'store.bots'"),
        ("", "store.bots defines no agent"),
        (
            PAID.format("model='m', auth='mine'"),
            "[tool.stepwell.providers.mine] to pyproject.toml",
        ),
    ],
)
def test_doctor_names_the_module_and_the_file_in_use(store, source, words):
    shutil.rmtree(store.folder / "store/bots")
    if source is not None:
        write(store.folder, {"store/bots/clerk.py": source})
    said = stepwell(store.folder, "doctor", status=1).stdout
    assert words in said and "stepwell.toml" not in said


@pytest.mark.parametrize(
    ("module", "files", "words"),
    [
        ("store.setings", {}, "DJANGO_SETTINGS_MODULE: there is no module 'store.setings'"),
        ("store.conf", {"store/conf.py": "\nKEY = {}['KEY']"}, "store/conf.py, line 2: Django"),
        ("store.conf", {"store/conf.py": "INSTALLED_APPS = ['gone']"}, "No module named 'gone'"),
        (
            "store.conf",
            {"store/__init__.py": "", "django.py": "raise ModuleNotFoundError(name='django')"},
            "Django is not installed",
        ),
        (
            "",
            {"store/stock.py": "import django.contrib.auth.models"},
            "Set DJANGO_SETTINGS_MODULE",
        ),
    ],
)
def test_django_that_can_t_be_set_up_stops_a_worker_with_the_cause(store, module, files, words):
    write(store.folder, files)
    worker = store.spawn("stepwell", "worker", env={"DJANGO_SETTINGS_MODULE": module})
    assert worker.process.wait(60) == 1
    assert words in worker.log and "Traceback" not in worker.log


def test_the_cure_for_a_failed_call_names_the_table_in_use(store, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "never-sent")
    model = Model("gpt-6-luna", auth="openai")
    backend = open_backend(model, load_settings(store.folder), (), None)
    cure = backend.cure(ModelError("unavailable", "Down."))
    assert "base_url in [tool.stepwell.providers.openai]," in cure
