import re
import signal
import socket

import httpx2

from tests.cli.shell import Terminal, processes_in, stepwell
from tests.support.waiting import wait_for


def test_dev_serves_reloads_outlasts_a_broken_file_and_leaves_nothing_running(project):
    agent = project / "agents/assistant.py"
    source = agent.read_text()
    with Terminal(project, "dev", "--port", "0", "--flower-port", "0") as terminal:
        terminal.expect("Watching for changes")
        console, token = re.search(r"Console +(\S+)#token=(\S+)", terminal.screen).groups()
        flower = re.search(r"Flower +(\S+)", terminal.screen)[1]
        with httpx2.Client(trust_env=False, timeout=30) as web:
            assert web.get(f"{console}v1/agents").status_code == 401
            signed_in = {"Authorization": f"Bearer {token}"}
            assert "assistant" in web.get(f"{console}v1/agents", headers=signed_in).text
            assert web.get(flower).status_code == 200
            assert web.get(f"{console}v1/fleet", headers=signed_in).json()["flower_url"] == flower

        agent.write_text("x = (")
        terminal.expect("agents/assistant.py, line 1: SyntaxError")
        agent.write_text(source.replace("says my script", "after an edit"))
        terminal.expect("Agents")
        assert "after an edit" in stepwell(project, "run", "assistant", "hi").stdout

        terminal.process.send_signal(signal.SIGINT)
        assert terminal.exit_status() == 0
        wait_for(lambda: not processes_in(project), "everything to stop")
        assert "Traceback" not in terminal.screen


def test_a_port_in_use_stops_what_had_started(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        with Terminal(project, "dev", "--port", port, "--flower-port", "0") as terminal:
            terminal.expect("give dev --port 0")
            assert terminal.exit_status() == 1
            wait_for(lambda: not processes_in(project), "everything to stop")
