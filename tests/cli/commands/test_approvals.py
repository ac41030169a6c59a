import pytest

from tests.cli.shell import Terminal, as_json, refusal, stepwell
from tests.support.waiting import PATIENCE


def waiting(desk, agent="payer"):
    run = desk.submit(agent)
    return run, desk.approvals(run)[0].id


def test_a_delegate_s_call_is_listed_under_the_root_with_its_input(desk):
    run, approval = waiting(desk, "manager")
    listed = stepwell(desk.folder, "approvals", "list", "--run", run.id).stdout
    assert f'{approval}\n  payer wants to call pay\n    to: "bo"\n    amount: 80\n' in listed
    [entry] = as_json(desk.folder, "approvals", "list", "--run", run.id)
    assert (entry["id"], entry["root_run_id"]) == (approval, run.id)


def test_the_second_decision_is_told_of_the_first(desk):
    run, approval = waiting(desk)
    stepwell(desk.folder, "approvals", "approve", approval, "--actor", "ana")
    assert "approved by 'ana'" in refusal(desk.folder, "approvals", "reject", approval)
    assert run.result(PATIENCE).output == "paid bo 80"


def test_a_rejection_s_reason_reaches_the_model(desk):
    run, approval = waiting(desk)
    decision = as_json(desk.folder, "approvals", "reject", approval, "--reason", "too much")
    assert decision["action"] == "reject"
    assert "too much" in run.result(PATIENCE).output
    assert desk.ledger("paid", run) == []


@pytest.mark.parametrize("edit", ["null", "", "{", '{"to": "bo", "amount": "lots"}'])
def test_a_bad_edit_approves_nothing(desk, edit):
    run, approval = waiting(desk)
    assert "INVALID_INPUT" in refusal(
        desk.folder, "approvals", "approve", approval, "--input", edit
    )
    stepwell(desk.folder, "approvals", "approve", approval, '--input={"to": "bo", "amount": 5}')
    run.result(PATIENCE)
    assert [entry["amount"] for entry in desk.ledger("paid", run)] == [5]


def test_a_mistyped_id_does_not_read_as_nothing_waiting(desk):
    assert "NOT_FOUND" in refusal(desk.folder, "approvals", "approve", "apr_1")
    assert "NOT_FOUND" in refusal(desk.folder, "approvals", "list", "--run", f"run_{'0' * 20}")
    assert "Did you mean 'payer'?" in refusal(desk.folder, "approvals", "list", "--agent", "payr")


def test_a_doubt_is_resolved_and_never_approved(desk):
    run, doubt = waiting(desk, "banker")
    assert "Resolve it" in refusal(desk.folder, "approvals", "approve", doubt)
    assert "give one of" in refusal(desk.folder, "approvals", "resolve", doubt, "--retry", "--end")
    stepwell(desk.folder, "approvals", "resolve", doubt, "--result", '"it went through"')
    assert run.result(PATIENCE).output == "it went through"
    assert "ConnectionError: reset" in stepwell(desk.folder, "runs", "show", run.id).stdout


def test_run_asks_on_a_terminal_and_takes_an_edit_after_a_bad_one(desk):
    with Terminal(desk.folder, "run", "manager", "go") as terminal:
        terminal.answer("Approve?", "")
        for amount in ('"lots"', "60"):
            terminal.answer("Approve?", "e")
            terminal.answer('to ["bo"]', "")
            terminal.answer("amount [80]", amount)
        terminal.expect("paid bo 60")
        assert terminal.exit_status() == 0


def test_a_question_is_dropped_when_somebody_else_decides(desk):
    run = desk.submit("payer", idempotency_key="shared")
    with Terminal(desk.folder, "run", "payer", "go", "--idempotency-key", "shared") as terminal:
        terminal.expect("Approve?")
        desk.client.approvals.reject(desk.approvals(run)[0].id, actor="ana")
        terminal.expect("rejected by ana")
        assert terminal.exit_status() == 0


def test_ending_a_doubt_on_a_terminal_fails_the_command(desk):
    with Terminal(desk.folder, "run", "banker", "go") as terminal:
        terminal.answer("Did it take effect?", "e")
        terminal.expect("OUTCOME_UNKNOWN")
        assert terminal.exit_status() == 1
