"""Every example, as its README says, from a fresh virtual environment that pip has filled."""

import os
import re
import shlex
import subprocess
import sys
import venv
from contextlib import ExitStack, suppress

import httpx2
import psutil
import pytest

from tests.install.outside import EXAMPLES, call, copy_example
from tests.support.fleet import REPOSITORY
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import PATIENCE, wait_for

soak = pytest.mark.skipif(not os.environ.get("SOAK"), reason="downloads packages: `make soak`")


def wheel(folder):
    call(sys.executable, "-m", "build", "--outdir", folder, REPOSITORY)
    return next(folder.glob("*.whl")).as_uri()


def git_address(folder):
    """Of the last commit, so without changes that are not committed."""
    if not (REPOSITORY / ".git").exists():
        pytest.skip("needs a git clone")
    commit = call("git", "-C", REPOSITORY, "rev-parse", "HEAD").stdout.strip()
    # Older pips refuse an address with no host.
    return f"git+{REPOSITORY.as_uri().replace('//', '//localhost', 1)}@{commit}"


@pytest.fixture(scope="module", params=[wheel, git_address])
def installed(request, tmp_path_factory):
    """The environment of a shell in which it is activated."""
    folder = tmp_path_factory.mktemp("install")
    package = f"stepwell[server] @ {request.param(folder)}"
    venv.create(home := folder / "venv", symlinks=True, with_pip=True)
    env = {"PATH": f"{home}/bin{os.pathsep}{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
    pip = (home / "bin/python", "-m", "pip", "install", "--no-compile")
    call(*pip, package, "django", cwd=folder, env=os.environ | {"PYTHONPATH": ""})
    found = call("python", "-c", "import stepwell; print(stepwell.__file__)", cwd=folder, env=env)
    assert found.stdout.startswith(str(home))
    return env


class Shell(ExitStack):
    """Types commands in a folder. What it starts in the background ends with it."""

    def __init__(self, folder, env):
        super().__init__()
        self.folder, self.env = folder, dict(env)

    def type(self, line, status=0):
        done = call(*shlex.split(line), status=status, cwd=self.folder, env=self.env)
        return done.stdout + done.stderr

    def start(self, line):
        """Return the process, and a function that waits for a pattern in what it prints."""
        log = self.folder.parent / f"{free_port()}.log"
        with log.open("w") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            process = psutil.Popen(shlex.split(line), cwd=self.folder, env=self.env, **streams)
        self.callback(_end, process)

        def expect(pattern):
            def found():
                has_ended, printed = process.poll() is not None, log.read_text()
                match = re.search(pattern, printed)
                assert match or not has_ended, printed
                return match

            return wait_for(found, pattern)

        return process, expect

    def approve_while(self, line, status):
        """Type a command that waits for an approval, and decide that from another terminal."""
        process, expect = self.start(line)
        self.type(expect(r"To decide: (stepwell approvals approve \w+)")[1])
        assert process.wait(PATIENCE) == status
        return expect(r"(?s).+")[0]

    def readme_lines(self):
        return re.findall(r"(?m)^stepwell .*", (self.folder / "README.md").read_text())


def _end(process):
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        process.terminate()
        for survivor in psutil.wait_procs(family, 20)[1]:
            survivor.kill()


def support_desk(shell):
    complain, agree, show = shell.readme_lines()
    assert "Shall I refund it?" in shell.type(complain)
    shell.approve_while(agree, status=0)
    assert "Refunded $80 on order 1042." in shell.type(show)


def invoices(shell):
    run, show, resume = shell.readme_lines()
    run_id = re.search(r"runs resume (\w+)", shell.approve_while(run, status=1))[1]
    assert "The bank of Cedar Power is closed" in shell.type(show.replace("RUN", run_id))
    assert "295755" in shell.type(resume.replace("RUN", run_id))
    assert (shell.folder / "bank.log").read_text().count("paid") == 5


def chat(shell):
    api = f"http://127.0.0.1:{(port := free_port())}"
    shop = shell.start(f"python app.py --port 0 --api {api}")[1](r"Shop: (\S+)")[1]
    shell.start(f"stepwell dev --port {port} --flower-port 0")[1]("Watching for changes")
    with httpx2.Client(trust_env=False, timeout=PATIENCE) as web:
        assert "page.js" in web.get(shop).text
        assert web.get(api).status_code == 200
        token = web.post(f"{shop}/token").json()["token"]
        said = {"id": "1", "role": "user", "parts": [{"type": "text", "text": "My order?"}]}
        reply = web.post(
            f"{api}/v1/chat/vercel/support",
            json={"id": "thread", "messages": [said]},
            headers={"Authorization": f"Bearer {token}"},
        )
    assert "arrives on Friday" in reply.text and '"succeeded"' in reply.text


def django_shop(shell):
    redis, port = shell.enter_context(RedisServer(shell.folder.parent)), free_port()
    shell.env |= {"DJANGO_SETTINGS_MODULE": "shop.settings", "STEPWELL_REDIS_URL": redis.url}
    shell.env["CELERY_BROKER_URL"] = redis.url.removesuffix("/0") + "/1"
    shell.type("python manage.py migrate --run-syncdb")
    shell.type("python manage.py loaddata orders")
    shell.start(f"python manage.py runserver --noreload 127.0.0.1:{port}")[1]("Quit the server")
    _, mailer = shell.start("celery -A shop worker --concurrency 1")
    shell.start("stepwell worker")[1]("Serving complaints")
    with httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as web:
        web.post("/orders/1/complaints", data={"text": "It came broken."})
        answer = wait_for(lambda: web.get("/complaints/1").json()["answer"], "the answer")
    assert answer == "Order 1 is refunded."
    mailer(r"\$30 is on its way")


TRIALS = [chat, django_shop, invoices, support_desk]


def test_each_example_has_a_trial():
    examples = {readme.parent.name for readme in EXAMPLES.glob("*/README.md")}
    assert {trial.__name__ for trial in TRIALS} == examples


@soak
@pytest.mark.parametrize("trial", TRIALS)
def test_an_example_runs(installed, trial, tmp_path):
    with Shell(copy_example(trial.__name__, tmp_path), installed) as shell:
        trial(shell)


@soak
def test_the_demo_and_both_templates_run(installed, tmp_path):
    assert "has 1 payment" in Shell(tmp_path, installed).type("stepwell demo")
    for name, option in {"starter": "", "desk": "--example"}.items():
        first_run = Shell(tmp_path, installed).type(f"stepwell init {option} {name}").splitlines()
        assert "succeeded" in Shell(tmp_path / name, installed).type(first_run[-1])
