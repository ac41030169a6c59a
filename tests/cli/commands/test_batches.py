"""A file as a batch: running its submit again, its results, and `stepwell batches`."""

import json
import re
import signal
from secrets import token_hex

import pytest

from stepwell_broker.submit import submissions
from tests.cli.shell import Terminal, as_json, refusal, stepwell
from tests.support.waiting import PATIENCE


@pytest.fixture
def name():
    return token_hex(4)


@pytest.fixture
def file(tmp_path):
    def write(*values):
        (path := tmp_path / "May list.jsonl").write_text("\n".join(map(json.dumps, values)))
        return str(path)

    return write


def submitted(desk, *arguments, **expected):
    return stepwell(desk.folder, "submit", *arguments, **expected).stdout.split()


def batch_of(desk, run_id):
    return desk.client.batches.get(desk.client.run(run_id).inspect().batch)


def cut_short(desk, monkeypatch, *arguments):
    """Press Ctrl-C just after the first two runs are stored."""

    def write_and_stop(*given, write=submissions._write):
        write(*given)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(submissions, "RUNS_IN_A_SCRIPT", 2)
        patch.setattr(submissions, "_write", write_and_stop)
        assert (
            "same command again" in stepwell(desk.folder, "submit", *arguments, status=130).stderr
        )


def test_a_file_that_was_submitted_to_its_end_gives_new_runs_the_next_time(desk, file, name):
    path = file(name, name)
    first, second = (submitted(desk, "echo", "--file", path) for _ in range(2))
    assert len({*first, *second}) == 4
    for run_ids in (first, second):
        assert re.fullmatch(r"May-list-\d{8}-\w{8}", (batch := batch_of(desk, run_ids[0])).name)
        assert batch.total == 2


@pytest.mark.parametrize("flags", [[], ["--batch={}"], ["--key-field=id"]], ids=str)
def test_a_submit_that_was_cut_short_goes_on_with_no_flags(desk, file, name, monkeypatch, flags):
    path = file(*({"id": f"{name}{a}", "a": a, "b": 0} for a in range(5)))
    command = ("adder", "--file", path, "--user", name)
    cut_short(desk, monkeypatch, *command, *(flag.format(name) for flag in flags))
    for others in (["--batch=another"], ["--key-field=a"]):
        assert "has not come to its end" in refusal(desk.folder, "submit", *command, *others)
    result = stepwell(desk.folder, "submit", *command, "--wait", "--json")
    assert "Queued 3 runs" in result.stderr and "2 lines had a run already" in result.stderr
    assert [json.loads(line)["output"]["sum"] for line in result.stdout.splitlines()] == [*range(5)]
    assert len([*desk.client.runs.list(user_id=name)]) == 5


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_wait_that_was_stopped_is_taken_up_again(desk, file, name, stop):
    command = ("teller", "--file", file(name), "--user", name, "--wait")
    with Terminal(desk.folder, "submit", *command) as terminal:
        terminal.expect("Queued 1 run")
        terminal.process.send_signal(stop)
        assert terminal.exit_status() != 0
    desk.release(name)
    assert [submitted(desk, *command)[0]] == [run.id for run in desk.client.runs.list(user_id=name)]


def test_a_named_batch_adds_only_the_lines_that_are_new(desk, file, name):
    a, b = submitted(desk, "echo", "--file", file("a", "b"), "--batch", name)
    again = submitted(desk, "echo", "--file", file("new", "b", "a", "a"), "--batch", name)
    assert again[1:3] == [b, a] and desk.client.batches.get(name).total == 4


def test_a_key_field_holds_across_files_and_its_conflict_leaves_no_note(desk, file, name):
    one, two = ({"id": f"{name}{a}", "a": a, "b": 0} for a in range(2))
    [first] = submitted(desk, "adder", "--file", file(one), "--key-field=id")
    changed = ("adder", "--file", file(two, one | {"b": 9}))
    assert f"'{name}0' gave run {first}" in refusal(
        desk.folder, "submit", *changed, "--key-field=id"
    )
    assert len(submitted(desk, *changed)) == 2
    assert submitted(desk, "adder", "--file", file(two, one), "--key-field=id")[1] == first


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"id": "1"}, "line 2: line 1 has the key '1' too"),
        ({"Id": 2}, "line 2: it has no field 'id'"),
        ({"id": None}, "line 2: its key 'id' must be text or a whole number"),
        ({"id": 2.0}, "must be text or a whole number"),
        ({"id": ""}, "line 2: id: give valid text"),
        ({"id": "1 "}, "has spaces round it"),
    ],
)
def test_a_bad_key_names_its_line_and_queues_nothing(desk, file, name, second, words):
    path = file(*({"a": 1, "b": 1} | key for key in ({"id": 1}, second)))
    command = ("submit", "adder", "--file", path, "--key-field=id", "--batch", name)
    assert words in refusal(desk.folder, *command)
    assert "there is no batch" in refusal(desk.folder, "batches", "show", name)


def test_results_that_can_t_be_written_are_refused_before_anything_is_queued(desk, file, name):
    path = file("a")
    for results, words in ((path, "the file of inputs"), (f"{path}/x", "can't write")):
        command = ("submit", "echo", "--file", path, "--results", results, "--batch", name)
        assert words in refusal(desk.folder, *command)
    assert "there is no batch" in refusal(desk.folder, "runs", "list", "--batch", name)


def test_results_follow_resumes(desk, file, name, tmp_path):
    path = file(*({"texts": [text], "topic": None} for text in ("bad", "good")))
    command = ("submit", "mailer", "--file", path, "--batch", name, "--results", tmp_path / "out")

    def results(status):
        said = stepwell(desk.folder, *map(str, command), status=status).stderr
        assert (f"stepwell batches resume {name}" in said) == bool(status)
        return [*map(json.loads, (tmp_path / "out").read_text().splitlines())]

    bad, good = results(1)
    assert [(one["line"], one["status"]) for one in (bad, good)] == [
        (1, "failed"),
        (2, "succeeded"),
    ]
    assert re.search(
        "2 of 2 .* 1 succeeded, 1 failed", stepwell(desk.folder, "batches", "list").stdout
    )
    said = stepwell(desk.folder, "batches", "resume", name).stdout
    assert said == "Resumed 1 run. 1 had no need of it.\n"
    resume_id = desk.client.run(bad["id"]).inspect().resumed_as
    assert results(0) == [good | {"line": 1, "id": resume_id}, good]
    waited = stepwell(desk.folder, "batches", "wait", name).stdout
    assert re.findall(r"run_\w+", waited) == [good["id"], resume_id]
    assert len(as_json(desk.folder, "runs", "list", "--batch", name)) == 2


def test_a_batch_is_cancelled_and_a_resume_that_is_refused_fails_the_command(desk, file, name):
    run_ids = submitted(desk, "payer", "--file", file("a", "b"), "--batch", name)
    assert stepwell(desk.folder, "batches", "cancel", name).stdout == "Cancelled 2 runs.\n"
    assert {desk.client.run(one).result(PATIENCE).status for one in run_ids} == {"cancelled"}
    assert as_json(desk.folder, "batches", "show", name)["counts"]["cancelled"] == 2
    refused = stepwell(desk.folder, "batches", "resume", name, "--budget=unset", status=1)
    assert "2 could not be" in refused.stdout and f"{run_ids[0]}: budget 'unset'" in refused.stderr


def test_a_key_that_the_workflow_has_no_parameter_for_is_kept_out_of_its_input(
    desk, file, name, tmp_path
):
    command = ("mailer", "--file", file({"id": name, "texts": ["a"]}), f"--results={tmp_path}/out")
    submitted(desk, *command, "--key-field=id")
    result = json.loads((tmp_path / "out").read_text())
    assert (result["key"], result["output"]) == (name, 1)
