import json

import pytest

from stepwell.cli import inputs
from tests.cli.shell import Terminal, as_json, refusal, stepwell
from tests.support.waiting import PATIENCE

GOOD = '{"a": 1, "b": 1}'


def submit_file(desk, tmp_path, content, *options, agent="adder", **expected):
    (file := tmp_path / "inputs.jsonl").write_bytes(content)
    return stepwell(desk.folder, "submit", agent, "--file", str(file), *options, **expected)


def test_submit_prints_only_the_id_and_the_same_one_for_the_same_key(desk):
    arguments = ("submit", "echo", "hi", "--idempotency-key", "once")
    run_id = stepwell(desk.folder, *arguments).stdout.strip()
    assert as_json(desk.folder, *arguments) == {"id": run_id}
    assert desk.client.run(run_id).result(PATIENCE).output == "hi"


@pytest.mark.parametrize(
    "saved",
    ['"Zoë"\n"b"\n', '\ufeff"Zoë"\r\n"b"\r\n', '\n "Zoë" \n\n\ufeff"b"', '"Zoë"\r"b"\r'],
    ids=["clean", "windows", "untidy", "old-mac"],
)
def test_a_file_reads_the_same_however_it_was_saved(desk, tmp_path, saved):
    run_ids = submit_file(desk, tmp_path, saved.encode(), agent="echo").stdout.split()
    assert [desk.client.run(one).result(PATIENCE).output for one in run_ids] == ["Zoë", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f'{GOOD}\n\n{{"a": 1,\n'.encode(), "line 3: it is not JSON"),
        (f'{GOOD}\n{{"a": "x", "b": 1}}'.encode(), "line 2: a: 'x' is not of type 'integer'"),
        (f'{GOOD}\n{{"a": NaN, "b": 1}}'.encode(), "line 2"),
        (f"{GOOD}\n{'[' * 100_000}".encode(), "line 2: it is not JSON (nested more than"),
        (f"[\n{GOOD}\n]".encode(), "one whole JSON value on each line"),
        (GOOD.encode("utf-16"), "Save it as UTF-8"),
        (b"\n\n", "it is empty"),
    ],
    ids=["cut-off", "misfit", "nan", "deep", "array", "utf-16", "empty"],
)
def test_one_bad_line_submits_nothing(desk, tmp_path, content, message):
    before = [run.id for run in desk.client.runs.list("adder")]
    assert message in submit_file(desk, tmp_path, content, status=1).stderr
    assert [run.id for run in desk.client.runs.list("adder")] == before


def test_a_line_with_no_end_is_refused(desk, tmp_path):
    said = submit_file(desk, tmp_path, b"1" * (inputs.MAX_LINE + 1), status=1).stderr
    assert said.startswith("LIMIT_EXCEEDED")


def test_a_file_longer_than_the_queue_may_be_is_refused(desk, tmp_path):
    env = {"STEPWELL_MAX_QUEUED_RUNS": "2"}
    said = submit_file(desk, tmp_path, f"{GOOD}\n".encode() * 3, env=env, status=1).stderr
    assert "more inputs than max_queued_runs" in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give INPUT or --file"),
        (["hi", "--file", "-"], "not both"),
        (["--file", "missing.jsonl"], "missing.jsonl: No such file"),
        (["--file", "-", "--session", "s"], "a single run"),
    ],
)
def test_unclear_arguments_are_refused(desk, arguments, message):
    assert message in refusal(desk.folder, "submit", "echo", *arguments)


def test_wait_prints_outcomes_in_the_order_of_the_inputs(desk):
    lines = "".join(f'{{"a": {number}, "b": 1}}\n' for number in range(20))
    result = stepwell(desk.folder, "submit", "adder", "--file=-", "--wait", "--json", input=lines)
    sums = [json.loads(line)["output"]["sum"] for line in result.stdout.splitlines()]
    assert sums == list(range(1, 21))
    assert "20 succeeded" in result.stderr


def test_on_a_terminal_a_bar_shows_progress_and_garbles_no_outcome(desk, tmp_path):
    (file := tmp_path / "inputs.jsonl").write_text('"first"\n"second"\n')
    with Terminal(desk.folder, "submit", "teller", "--file", file, "--wait") as terminal:
        desk.release("first")
        terminal.expect("1/2")
        desk.release("second")
        assert terminal.exit_status() == 0
        assert terminal.screen.rpartition("Running")[2].count("succeeded  This much") == 2


def test_wait_fails_when_a_run_does(desk):
    result = stepwell(desk.folder, "submit", "broken", "go", "--wait", status=1)
    assert "failed  MODEL_FAILED" in result.stdout


def test_a_new_project_checks_the_name_and_warns_that_no_worker_runs(project):
    assert "Did you mean 'assistant'?" in refusal(project, "submit", "asistant", "hi")
    assert "Start one: stepwell worker" in stepwell(project, "submit", "assistant", "hi").stderr
    assert [run["status"] for run in as_json(project, "runs", "list")] == ["queued"]
