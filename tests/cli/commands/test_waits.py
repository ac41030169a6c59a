"""Waits, votes and schedules at the command line."""

import pytest

from stepwell import Approvers, Wait, ask_user, define_tool
from tests.cli.shell import Terminal, as_json, refusal, stepwell
from tests.support.agents import agent, call, plan
from tests.support.fleet import Fleet
from tests.support.waiting import PATIENCE, awaited_by


@define_tool(effects="write")
def ship(order: str) -> Wait:
    """Ship an order."""
    return Wait(topic=f"delivered:{order}")


@define_tool(effects="none")
def how_many() -> Wait:
    """Ask for a number."""
    return Wait(question="How many?", output=int)


@define_tool(effects="write", approvers=Approvers(count=2, group="finance"))
def pay() -> str:
    """Pay."""
    return "paid"


clerk = agent("clerk", tools=[ship, how_many, pay, ask_user])


@pytest.fixture(scope="module")
def desk(redis_server, tmp_path_factory):
    with Fleet(
        tmp_path_factory.mktemp("desk"), redis_server, "tests.cli.commands.test_waits"
    ) as fleet:
        fleet.start_worker()
        yield fleet


def test_a_list_says_what_a_run_waits_for_and_notify_settles_it(desk):
    run = desk.submit("clerk", plan(call("ship", order="\x1b[2J[red]A")))
    awaited_by(run)
    for command in (["list"], ["show", run.id]):
        shown = stepwell(desk.folder, "runs", *command).stdout
        assert "a notification on delivered:" in shown and "[red]A" in shown and "\x1b" not in shown
    assert "is not JSON" in refusal(desk.folder, "notify", "any", "at noon")
    assert "kept for 5 s" in stepwell(desk.folder, "notify", "other", "--ttl", "5").stdout

    told = stepwell(desk.folder, "notify", "delivered:\x1b[2J[red]A", '"at noon"').stdout

    assert told == f"Delivered to {run.id}.\n" and run.result(PATIENCE).output == '["at noon"]'


def test_an_answer_is_read_as_text_or_as_json_whichever_the_question_takes(desk):
    run = desk.submit("clerk", plan([call("how_many"), call("ask_user", question="Code?")]))
    number, text = sorted(desk.approvals(run, 2), key=lambda one: one.id)
    assert "clerk asks How many?" in stepwell(desk.folder, "approvals", "list").stdout
    assert "still pending" in refusal(desk.folder, "approvals", "answer", number.id, "two")

    stepwell(desk.folder, "approvals", "answer", number.id, "-2")
    stepwell(desk.folder, "approvals", "answer", text.id, "007")

    assert run.result(PATIENCE).output == '["-2", "007"]'


def test_run_asks_a_question_at_the_terminal_until_the_answer_fits(desk):
    asking = plan(call("ask_user", question="Which order?", options=["A-17", "A-18"]))
    with Terminal(desk.folder, "run", "clerk", asking, env=desk.env) as terminal:
        terminal.answer("Your answer:", "A-19")
        terminal.expect("give one of")
        terminal.answer("Your answer:", "2")
        terminal.expect('["A-18"]')


def test_votes_are_counted_and_shown(desk):
    run = desk.submit("clerk", plan(call("pay")))
    approve = ("approvals", "approve", desk.approvals(run)[0].id)
    assert "PERMISSION_DENIED" in refusal(desk.folder, *approve)

    first = stepwell(desk.folder, *approve, "--actor", "ana", "--group", "finance").stdout
    listed = stepwell(desk.folder, "approvals", "list", "--run", run.id).stdout
    stepwell(desk.folder, *approve, "--actor", "ben", "--group", "finance")

    assert "needs 1 more" in first
    assert "needs 2 votes from group finance\n  voted for by ana" in listed
    assert run.result(PATIENCE).output == '["paid"]'
    assert "approved by ana, ben" in stepwell(desk.folder, "runs", "show", run.id).stdout


def test_a_schedule_keeps_its_budget_from_being_deleted(desk):
    stepwell(desk.folder, "budgets", "set", "team", "5", "--when-spent", "wait")
    assert as_json(desk.folder, "budgets", "set", "team", "6")["when_spent"] == "wait"
    setting = ("schedules", "set", "daily", "clerk", "go", "--budget", "team")
    assert "exactly one of cron and every" in refusal(desk.folder, *setting)

    stepwell(desk.folder, *setting, "--cron", "0 9 * * *", "--timezone", "Asia/Tokyo")

    assert "0 9 * * * (Asia/Tokyo)" in stepwell(desk.folder, "schedules", "list").stdout
    assert "it is paused" in stepwell(desk.folder, "schedules", "pause", "daily").stdout
    assert "schedule 'daily'" in refusal(desk.folder, "budgets", "delete", "team")
    assert "Did you mean 'daily'" in refusal(desk.folder, "schedules", "delete", "dayly")
    stepwell(desk.folder, "schedules", "delete", "daily")
    assert as_json(desk.folder, "budgets", "delete", "team") == {"deleted": True}


def test_a_submit_takes_a_time_to_start_at(desk):
    assert "is not a time" in refusal(desk.folder, "submit", "clerk", "go", "--start-at", "soon")

    submitted = as_json(desk.folder, "submit", "clerk", "go", "--start-at", "2099-01-31T09:00Z")

    [awaited] = desk.client.run(submitted["id"]).inspect().waiting_for
    assert awaited.until.isoformat() == "2099-01-31T09:00:00+00:00"


def test_a_session_is_steered_and_copied_through_a_file(desk):
    run = desk.submit("clerk", plan(call("how_many")), session_id="s1")
    desk.approvals(run)
    stepwell(desk.folder, "runs", "steer", run.id, "Be quick.")
    said = ("run", "clerk", "3", "--session", "s1", "--if-busy", "steer")
    assert as_json(desk.folder, *said)["output"] == '["3"]'
    shown = stepwell(desk.folder, "sessions", "show", "clerk", "s1", "--json").stdout
    (file := desk.folder / "s1.json").write_bytes(shown.replace("\n", "\r\n").encode("utf-8-sig"))

    assert as_json(desk.folder, "sessions", "add", "clerk", "s2", str(file)) == {"added": 5}
    assert "not JSON" in refusal(desk.folder, "sessions", "add", "clerk", "s2", "-", input="[")
