"""Calls that wait for a person's answer."""

import pytest
from pydantic import BaseModel, field_validator

from stepwell import Hooks, Rewrite, StepwellError, Wait, ask_user, define_tool
from tests.support import ledger
from tests.support.agents import agent, call, plan
from tests.support.fleet import results_in
from tests.support.waiting import PATIENCE, wait_for


class Address(BaseModel):
    postcode: str

    @field_validator("postcode")
    @classmethod
    def _is_served(cls, postcode):
        if postcode.startswith("9"):
            raise ValueError("we don't deliver there")
        return postcode.upper()


@define_tool(effects="none")
def ask_address(timeout: float | None = None) -> Wait:
    """Ask where to."""
    return Wait(question="Where to?", output=Address, timeout=timeout)


def page(event, ctx):
    ledger.record("page", ctx, question=event.approval.question)


clerk = agent("clerk", tools=[ask_user, ask_address], hooks=Hooks(on_approval_requested=page))
guarded = agent("guarded", tools=[ask_user], output_guards=[lambda words, ctx: Rewrite("[kept]")])
manager = agent("manager", agents=["clerk"])
WHICH = call("ask_user", question="Which order?", options=["A-17", "A-18"])


def asked(fleet, asking, agent="clerk"):
    run = fleet.submit(agent, plan(asking))
    return run, fleet.approvals(run)[0]


def ended(run):
    assert run.result(PATIENCE).status == "succeeded"
    return results_in(run)


def test_a_delegates_question_is_listed_and_its_answer_is_the_result(fleet):
    run, question = asked(fleet, call("agent_clerk", prompt=plan(WHICH)), "manager")
    approvals = fleet.client.approvals
    assert (question.kind, question.question) == ("question", "Which order?")
    assert question.options == ("A-17", "A-18")
    assert list(approvals.list(run.id, kind="question", search="which ORDER")) == [question]
    [awaited] = fleet.client.run(question.run_id).inspect().waiting_for
    assert (awaited.kind, awaited.id, awaited.until) == (
        "question",
        question.id,
        question.expires_at,
    )
    assert fleet.wait_for_entries("page", question.run_id)[0]["question"] == "Which order?"

    decision = approvals.answer(question.id, actor="ana", answer="A-18")

    assert (decision.action, decision.tool) == ("answer", "ask_user")
    assert ended(run) == ['["A-18"]']
    with pytest.raises(StepwellError, match=r"CONFLICT: .* already answered by 'ana'"):
        approvals.answer(question.id, actor="ben", answer="A-17")


@pytest.mark.parametrize(
    ("asking", "wrong", "words"),
    [
        (WHICH, "A-19", "give one of 'A-17', 'A-18'"),
        (WHICH, ["A-17"], "give one of"),
        (call("ask_user", question="Why?", options=[]), 3, "not of type 'string'"),
        (call("ask_user", question="Why?"), " ", "it is empty"),
        (call("ask_address"), {"street": "x"}, "'postcode' is a required property"),
    ],
)
def test_a_wrong_answer_is_refused_and_the_question_stays(fleet, asking, wrong, words):
    _, question = asked(fleet, asking)

    with pytest.raises(StepwellError, match=f"INVALID_INPUT: answer: .*{words}.* still pending"):
        fleet.client.approvals.answer(question.id, actor="ana", answer=wrong)

    assert fleet.client.approvals.get(question.id) == question


def test_an_answer_that_only_a_validator_refuses_is_asked_again_with_the_reason(fleet):
    run, first = asked(fleet, call("ask_address"))

    fleet.client.approvals.answer(first.id, actor="ana", answer={"postcode": "9a"})

    again = wait_for(lambda: [one for one in fleet.approvals(run) if one.error])[0]
    assert "we don't deliver there" in again.error
    assert (again.question, again.expires_at) == (first.question, first.expires_at)
    fleet.client.approvals.answer(again.id, actor="ana", answer=Address(postcode="1a"))
    assert ended(run) == ['{"postcode":"1A"}']


def test_a_question_is_declined_timed_out_or_withdrawn_but_never_approved(fleet):
    declined, question = asked(fleet, WHICH)
    cancelled, _ = asked(fleet, WHICH)
    unanswered = fleet.submit("clerk", plan(call("ask_address", timeout=0.05)))
    with pytest.raises(StepwellError, match=r"it is a question\. Answer it"):
        fleet.client.approvals.approve(question.id, actor="ana")

    fleet.client.approvals.reject(question.id, actor="ana", reason="Neither.")
    cancelled.cancel()

    assert ended(declined) == ["The question was declined. Reason: Neither."]
    assert ended(unanswered) == ["The wait timed out. Nobody answered in 0.05 s."]
    assert [one.action for one in cancelled.inspect().decisions] == ["withdraw"]


def test_a_model_that_asks_badly_is_told_how_to_ask(fleet):
    run = fleet.submit("clerk", plan(call("ask_user", question=" ")))

    assert ended(run) == ["question: give valid text of 1 to 4,000 characters."]


def test_guards_see_the_reason_for_declining(fleet):
    run, question = asked(fleet, WHICH, "guarded")

    fleet.client.approvals.reject(question.id, actor="ana", reason="My card is 4111.")

    assert ended(run) == ["[kept]"]
