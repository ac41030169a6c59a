"""What the commands show of workflows, resumes and forks."""

import json
import re

from stepwell.cli.display import narration, reports
from tests.cli.shell import as_json, refusal, stepwell
from tests.support.waiting import PATIENCE


def mailed(desk, texts, *options, topic=None, status=0):
    input = json.dumps({"texts": texts, "topic": topic})
    said = stepwell(desk.folder, "run", "mailer", input, *options, status=status).stderr
    return said.split()[-1], said


def shown(desk, run_id, *options):
    return stepwell(desk.folder, "runs", "show", run_id, *options).stdout


def test_a_failed_workflow_shows_its_branches_and_its_own_code_and_is_resumed(desk):
    run_id, said = mailed(desk, ["good", "bad"], status=1)
    assert "✓ echo good" in said and f"stepwell runs resume {run_id}" in said
    assert re.search(r'✗ tool post {"text":"bad"}.*the box is full', said)
    report = shown(desk, run_id)
    assert re.search(r'tool post {"text":"bad"} +error .* t0_\d +2\n', report)
    assert "in send\n" in report and "stepwell_workers" not in report

    result = stepwell(desk.folder, "runs", "resume", run_id, "--wait")
    assert result.stdout == "2\n" and f"Going on from {run_id}" in result.stderr
    assert '✓ tool post {"text":"bad"}' in result.stderr and "good" not in result.stderr
    resume_id = as_json(desk.folder, "runs", "resume", run_id)["id"]
    assert f"resumes    {run_id}" in shown(desk, resume_id)
    assert '└─ tool post {"text":"bad"}' in shown(desk, resume_id)
    assert f"resumed as {resume_id}" in shown(desk, run_id)
    assert "mailer (resumed)" in stepwell(desk.folder, "runs", "list", "--status=failed").stdout
    assert "nothing is left to do" in refusal(desk.folder, "runs", "resume", resume_id)


def test_a_resume_keeps_the_submit_s_limits_unless_it_is_given_others(desk):
    run_id, _ = mailed(desk, ["a"], "--limit", "max_tool_calls=1", status=1)
    again = as_json(desk.folder, "runs", "resume", run_id, "--wait", status=1)
    assert again["error"]["code"] == "LIMIT_EXCEEDED"
    raised = ("--limit", "max_tool_calls=2", "--wait")
    assert as_json(desk.folder, "runs", "resume", again["id"], *raised)["output"] == 1


def test_a_fork_starts_at_a_step_that_show_names(desk):
    run_id, _ = mailed(desk, ["a"])
    step = re.search(r"tool post .* (t0_\d)", shown(desk, run_id))[1]
    fork = desk.client.run(
        stepwell(desk.folder, "runs", "fork", run_id, "--at", step).stdout.strip()
    )
    desk.client.approvals.approve(desk.approvals(fork)[0].id, actor="ana", input={"text": "b"})
    assert fork.result(PATIENCE).output == 1
    assert f"fork of    {run_id}" in shown(desk, fork.id)
    for told in (shown(desk, fork.id), stepwell(desk.folder, "runs", "watch", fork.id).stderr):
        assert 'tool post {"text":"b"}' in told
    assert "has no step 't9'" in refusal(desk.folder, "runs", "fork", run_id, "--at", "t9")


def test_a_workflow_s_wait_is_named_for_what_it_awaits(desk):
    run_id, said = mailed(desk, [], topic="never", status=1)
    assert "waits for a notification on never" in said
    assert re.search(r"wait for a notification on never +expired", shown(desk, run_id))
    assert "flow:wait" not in said + shown(desk, run_id)


def test_a_long_workflow_is_summed_up_but_for_its_failures(desk, monkeypatch):
    monkeypatch.setattr(narration, "MOST_LINES", 5)
    monkeypatch.setattr(reports, "MOST_STEPS", 5)
    run_id, said = mailed(desk, ["bad", *map(str, range(19))], status=1)
    told = len(re.findall(r"✓ \D", said))
    counts = map(int, re.findall(r"✓ (\d+) more step", said))
    assert told <= 5 and told + sum(counts) == 20 + 20 + 19
    assert "the box is full" in said
    short = shown(desk, run_id)
    assert re.search(r"tool post \(19\) +ok", short) and re.search(r"delegate echo \(20\)", short)
    assert 'failure    tool post {"text":"bad"}: the box is full' in short
    assert shown(desk, run_id, "--all").count("─ tool post") == 20


def test_a_workflow_is_listed_and_shown_as_one(desk):
    assert re.search(r"mailer +1 +\(workflow\)", stepwell(desk.folder, "agent", "list").stdout)
    said = stepwell(desk.folder, "agent", "show", "mailer", "--published").stdout
    assert said.startswith("workflow   mailer") and "post (write)" in said and "models" not in said
    assert "Did you mean 'mailer'?" in refusal(desk.folder, "agent", "show", "mailr")


def test_an_agent_is_forked_at_a_step_that_show_all_names(desk):
    run_id = as_json(desk.folder, "run", "echo", "hi")["id"]
    step = shown(desk, run_id, "--all").split()[-1]
    assert as_json(desk.folder, "runs", "fork", run_id, "--at", step, "--wait")["output"] == "hi"
