"""`run` and `runs`, against a deployment."""

import json
import signal

import pytest

from tests.cli.desk import OPENING
from tests.cli.shell import Terminal, as_json, refusal, stepwell
from tests.support.waiting import PATIENCE


def test_only_the_answer_goes_to_standard_output(desk):
    result = stepwell(desk.folder, "run", "boss", "go")
    assert result.stdout == "done\n"
    assert "→ clerk\n  ✓ model priced" in result.stderr
    assert "succeeded · 3,100 in, 32 out · $0.03 · run_" in result.stderr


def test_typed_input_and_output_are_json(desk):
    outcome = as_json(desk.folder, "run", "adder", '{"a": 2, "b": 3}')
    assert (outcome["status"], outcome["output"]) == ("succeeded", {"sum": 5})
    assert desk.client.run(outcome["id"]).status() == "succeeded"


@pytest.mark.parametrize("text", ["42", '{"a": 1}', "null"])
def test_text_that_looks_like_json_stays_text(desk, text):
    assert as_json(desk.folder, "run", "echo", text)["output"] == text


def test_input_is_read_from_a_pipe_without_its_bom(desk):
    piped = "\ufeffZoë\r\nsays hi\r\n".encode()
    assert stepwell(desk.folder, "run", "echo", "-", input=piped).stdout == "Zoë\nsays hi\n"


def test_an_attached_file_reaches_the_model(desk, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Order 7")
    outcome = as_json(desk.folder, "run", "echo", "Read.", "--attach", str(notes))
    assert "notes.txt" in outcome["output"] and "Order 7" in outcome["output"]
    assert "No such file" in refusal(desk.folder, "run", "echo", "Read.", "--attach", "missing")


def test_a_run_that_fails_fails_the_command(desk):
    assert "MODEL_FAILED" in refusal(desk.folder, "run", "broken", "go")
    outcome = as_json(desk.folder, "run", "broken", "go", status=1)
    assert outcome["error"]["code"] == "MODEL_FAILED"
    stepwell(desk.folder, "runs", "watch", outcome["id"], status=1)
    stepwell(desk.folder, "runs", "watch", outcome["id"], "--json", status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ecoh", "hi"], "Did you mean 'echo'?"),
        (["echo", "  "], "it is empty"),
        (["adder", "two and three"], 'The agent takes {"a": integer, "b": integer}'),
        (["adder", '{"a": 2}'], "'b' is a required property"),
        (["echo", "hi", "--session", "s"], "keeps sessions by user. Give one with --user."),
        (["echo", "hi", "--budget", "unset"], "stepwell budgets set"),
        (["echo", "hi", "--max-cost", "-1"], "--max-cost"),
        (["echo", "hi", "--limit", "max_iteration=2"], "Did you mean 'max_iterations'?"),
        (["echo", "hi", "--limit", "max_iterations=many"], "give a number"),
        (["echo", "hi", "--header", "Bearer secret"], "--header: write it as NAME=VALUE.\n"),
        (["echo", "hi", "--timeout", "nan"], "--timeout"),
    ],
)
def test_a_bad_request_names_the_cure_and_starts_no_run(desk, arguments, message):
    before = [run.id for run in desk.client.runs.list()]
    assert message in refusal(desk.folder, "run", *arguments)
    assert [run.id for run in desk.client.runs.list()] == before


def test_an_error_is_json_too_when_json_was_asked_for(desk):
    assert as_json(desk.folder, "runs", "show", "run_1", status=1)["error"]["code"] == "NOT_FOUND"


def test_the_terms_of_a_submit_reach_the_run(desk):
    def code(*terms):
        return as_json(desk.folder, "run", "boss", "go", *terms, status=1)["error"]["code"]

    assert code("--max-cost", "0.005") == "BUDGET_EXCEEDED"
    assert code("--limit", "max_iterations=1") == "LIMIT_EXCEEDED"
    assert code("--permission", "model:priced") == "PERMISSION_DENIED"


def test_a_timeout_leaves_the_run_going_and_says_how_to_decide(desk):
    run = desk.submit("payer", idempotency_key="slow")
    [approval] = desk.approvals(run)
    said = refusal(desk.folder, "run", "payer", "go", "--idempotency-key=slow", "--timeout=1e-6")
    assert f"stepwell approvals approve {approval.id}" in said
    assert f"stepwell runs watch {run.id}" in said
    assert run.status() == "waiting"


def test_control_codes_and_markup_are_shown_not_obeyed(desk):
    outcome = as_json(desk.folder, "run", "echo", "\x1b[2J[red]x\u202e")
    for arguments in (["watch"], ["show", "--messages"]):
        shown = stepwell(desk.folder, "runs", *arguments, outcome["id"]).output
        assert "\\x1b[2J[red]x\\u202e" in shown
        assert "\x1b" not in shown


def test_the_tree_gives_tokens_and_cost_for_each_step_and_for_all(desk):
    run = desk.submit("boss")
    run.result(PATIENCE)
    lines = stepwell(desk.folder, "runs", "show", run.id).stdout.splitlines()
    rows = [(line.split("  ")[0], *line.split()[-5:]) for line in lines if "$" in line]
    assert rows == [
        ("boss", "3,100", "in,", "32", "out", "$0.03"),
        ("├─ model priced", "1,000", "in,", "5", "out", "$0.01"),
        ("├─ clerk", "100", "in,", "20", "out", "$0.01"),
        ("│", "100", "in,", "20", "out", "$0.01"),
        ("└─ model priced", "2,000", "in,", "7", "out", "$0.01"),
    ]
    assert as_json(desk.folder, "runs", "show", run.id)["children"][0]["agent"] == "clerk"


def test_a_list_is_filtered_and_says_when_it_is_cut_short(desk):
    runs = [desk.submit("broken") for _ in range(2)]
    assert {run.result(PATIENCE).status for run in runs} == {"failed"}
    found = as_json(desk.folder, "runs", "list", "--agent", "broken", "--status", "failed")
    assert {run.id for run in runs} <= {one["id"] for one in found}
    assert {one["agent"] for one in found} == {"broken"}
    hers = desk.submit("broken", user_id="Zoë")
    assert [one["id"] for one in as_json(desk.folder, "runs", "list", "--user", "Zoë")] == [hers.id]
    cut = stepwell(desk.folder, "runs", "list", "-n", "1")
    assert len(cut.stdout.splitlines()) == 2
    assert "List all with -n 0" in cut.stderr
    assert "Did you mean 'failed'?" in refusal(desk.folder, "runs", "list", "--status", "faild")
    assert "Did you mean 'broken'?" in refusal(desk.folder, "runs", "list", "--agent", "brokn")


def test_watch_prints_events_as_lines_from_any_number(desk):
    run = desk.submit("echo")
    lines = stepwell(desk.folder, "runs", "watch", run.id, "--json", "--after", "2").stdout
    events = [json.loads(line) for line in lines.splitlines()]
    assert (events[0]["number"], events[-1]["type"]) == (3, "run.completed")


def test_a_run_is_cancelled_once(desk):
    run = desk.submit("payer")
    desk.approvals(run)
    stepwell(desk.folder, "runs", "cancel", run.id)
    assert run.result(PATIENCE).status == "cancelled"
    assert "already ended as cancelled" in refusal(desk.folder, "runs", "cancel", run.id)


def test_text_shows_while_the_model_is_still_writing_and_only_once(desk):
    with Terminal(desk.folder, "run", "teller", "live") as terminal:
        terminal.expect(OPENING[:24])
        desk.release("live")
        assert terminal.exit_status() == 0
        assert terminal.screen.count("The end.") == 1


def test_ctrl_c_on_a_watcher_leaves_the_run_going(desk):
    run = desk.submit("payer")
    with Terminal(desk.folder, "runs", "watch", run.id) as terminal:
        terminal.expect("To decide")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.exit_status() == 130
    assert run.status() == "waiting"
