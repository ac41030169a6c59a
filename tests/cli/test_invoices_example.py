"""The README of examples/invoices, typed on a terminal."""

import re
import shlex
import shutil

from tests.cli.shell import Terminal, as_json, stepwell
from tests.support.fleet import REPOSITORY


def test_the_resume_pays_only_the_invoice_that_failed(tmp_path):
    left_by_a_user = shutil.ignore_patterns(".stepwell", "bank.log")
    folder = shutil.copytree(
        REPOSITORY / "examples/invoices", tmp_path / "x", ignore=left_by_a_user
    )
    readme = (folder / "README.md").read_text()
    run, show, resume = re.findall(r"(?m)^stepwell (.*)", readme)

    with Terminal(folder, *shlex.split(run)) as terminal:
        terminal.expect("Birch Freight")
        terminal.answer("[y]", "y")
        assert terminal.exit_status() == 1
        assert "Traceback" not in terminal.screen
        run_id = re.search(r"runs resume (\w+)", terminal.screen)[1]
    shown = stepwell(folder, *show.replace("RUN", run_id).split()).stdout
    assert "The bank of Cedar Power is closed" in shown

    outcome = as_json(folder, *resume.replace("RUN", run_id).split())
    assert (outcome["output"]["total_cents"], outcome["cost_micros"]) == (295_755, 20_000)
    promised = re.findall(r"(?m)^(?:paid|refused) .*", readme)
    log = (folder / "bank.log").read_text().splitlines()
    assert sorted(log) == sorted(promised) and log[-1] == promised[-1]
