"""What an end user is shown of their own runs."""

import json
import re

import pytest

from stepwell.server.access.views import EndUserView
from stepwell_shared.errors import NoRoom, StepwellError
from stepwell_shared.records.messages import Message, Summary, ToolCall
from stepwell_shared.records.outcomes import Event, moment
from stepwell_shared.settings import Jwt
from tests.server.deployment import by, refusal
from tests.server.end_users.agents import INTERIM
from tests.server.end_users.tokens import BUDGET, User
from tests.support.waiting import wait_for

FORBIDDEN = re.compile(r"SECRET|Traceback|cost|micros|usage|\b7919\b|actor|finance", re.IGNORECASE)


def all_that_is_shown(user, run, agent):
    paths = [f"/v1/runs/{run.id}{rest}" for rest in ("", "/wait", "/events")]
    paths += ["/v1/runs", "/v1/approvals", f"/v1/sessions/s?agent={agent}"]
    paths += [
        f"/v1/chat/vercel/{agent}/s/{rest}" for rest in ("messages", f"stream?run_id={run.id}")
    ]
    replies = [user.ask("GET", path) for path in paths]
    assert [one.status_code for one in replies] == [200] * len(paths)
    return "\n".join(one.text for one in replies)


def test_nothing_of_the_shop_s_own_reaches_a_report_an_event_a_wait_or_a_session(shop):
    user, client = User(shop), shop.fleet.client
    run = user.submit("helper", "track+score+crash refund ship delegate", session_id="s")
    refund = shop.fleet.approvals(run)[0].id
    rejection = {"reason": "SECRET reason"}
    shop.post(f"/v1/approvals/{refund}/reject", json=rejection, headers=by("finance"))
    wait_for(lambda: run.inspect().waiting_for, "the wait for the carrier")
    assert not FORBIDDEN.search(json.dumps(user.read(f"/v1/runs/{run.id}")))
    client.notify("SECRET-topic", "SECRET data")
    question = wait_for(lambda: user.read("/v1/approvals")["items"], "the question")[0]
    assert not FORBIDDEN.search(json.dumps(question))
    client.approvals.answer(question["id"], actor="SECRET person", answer="red")
    assert shop.outcome(run)["status"] == "succeeded"

    late = user.ask("POST", f"/v1/approvals/{question['id']}/answer", json={"answer": "red"})
    assert refusal(late)[0] == 409
    shown = all_that_is_shown(user, run, "helper") + late.text
    assert FORBIDDEN.findall(shown) == []
    assert INTERIM not in shown
    messages = user.read(f"/v1/runs/{run.id}")["messages"]
    assert [(call["name"], call["arguments"]) for call in messages[1]["calls"]] == [
        ("track", {"order": "1042"}),
        ("score", {}),
        ("crash", {}),
    ]
    results = [(one["content"], one["is_error"]) for one in messages[2:5]]
    assert json.loads(results[0][0])["city"] == "Oslo"
    assert results[1:] == [("", False), ("", True)]
    assert "event: approval.requested" in shown
    # The operator's own report has them all, so the search above could have found them.
    whole = shop.get(f"/v1/runs/{run.id}").text
    assert {"SECRET", "Traceback", "cost", "7919", "finance"} <= set(FORBIDDEN.findall(whole))


@pytest.mark.parametrize(("agent", "code"), [("broken", "MODEL_FAILED"), ("typed", None)])
def test_a_provider_s_error_and_an_invalid_answer_stay_inside(shop, agent, code):
    user = User(shop)
    run = user.finished(agent, session_id="s")
    error = user.read(f"/v1/runs/{run.id}/wait")["outcome"]["error"]
    assert (error and error["code"]) == code
    assert FORBIDDEN.findall(all_that_is_shown(user, run, agent)) == []


def test_an_invalid_answer_stays_inside_at_the_end_of_a_page(shop):
    user, shown, more = User(shop), [], {}
    user.finished("typed", session_id="s")
    for _ in range(4):
        page = user.read("/v1/sessions/s", agent="typed", limit=1, **more)
        shown, more = [*shown, *page["items"]], {"cursor": page["next"]}
    assert ([one["content"] for one in shown], page["next"]) == (["go", '{"city":"Oslo"}'], None)


@pytest.mark.parametrize(("agent", "stays"), [("team/helper", True), ("screened", False)])
def test_text_beside_calls_stays_if_it_was_streamed_with_no_guard(shop, agent, stays):
    user = User(shop)
    run = user.finished(agent, "track", session_id="s")
    report, session = user.read(f"/v1/runs/{run.id}"), user.read("/v1/sessions/s", agent=agent)
    texts = [report["messages"][1]["content"], session["items"][1]["content"]]
    assert texts == [INTERIM if stays else ""] * 2
    assert (INTERIM in all_that_is_shown(user, run, agent)) == stays


def test_after_a_handoff_text_beside_calls_goes_by_the_agent_that_wrote_it(shop):
    user = User(shop)
    run = user.finished("usher", "track track", session_id="s")
    messages = user.read(f"/v1/runs/{run.id}")["messages"]
    assert [one["content"] for one in messages if one["calls"]] == ["", INTERIM]
    assert FORBIDDEN.findall(all_that_is_shown(user, run, "usher")) == []


def test_a_workflow_s_calls_and_its_exception_pass_the_same_filter(shop):
    user = User(shop)
    run = user.finished("audit", {"order": "7"})
    assert run.result().error.code == "WORKFLOW_FAILED"
    paths = [f"/v1/runs/{run.id}{rest}" for rest in ("", "/wait", "/events")]
    shown = "".join(user.ask("GET", path).text for path in paths)
    assert ("Oslo" in shown, FORBIDDEN.findall(shown)) == (True, [])


def test_a_hidden_tool_s_file_is_not_even_named(shop):
    user = User(shop)
    run = user.finished("helper", "photograph+scan", session_id="s")
    shown = all_that_is_shown(user, run, "helper")
    parcel, passport = (message.files[0].id for message in run.inspect().messages[2:4])
    assert (parcel in shown, passport in shown, FORBIDDEN.findall(shown)) == (True, False, [])


def test_a_spent_or_missing_budget_is_named_only_to_the_operator(shop):
    user, budgets = User(shop), shop.fleet.client.budgets
    try:
        budgets.set(BUDGET, 1)
        run = user.finished("helper", session_id="s")
        assert BUDGET in run.result().error.message
        assert FORBIDDEN.findall(all_that_is_shown(user, run, "helper")) == []
        shop.fleet.wait_until_at_rest()
        budgets.delete(BUDGET)
        reply = user.ask("POST", "/v1/runs", json={"agent": "helper", "input": "hi"})
        assert refusal(reply)[0] == 501 and BUDGET not in reply.text
        assert f"server.jwt.budgets: budget {BUDGET!r} was never set" in shop.process.log
    finally:
        budgets.set(BUDGET, 10**9)


def view(**settings):
    return EndUserView(Jwt(secret_env="X", audience="a", **settings))


def test_an_event_or_a_field_that_the_filter_does_not_know_is_hidden():
    assert view().event(Event(1, "brand.new", {}, moment(0))) is None
    known = Event(1, "output.delta", {"text": "hi", "new": "SECRET"}, moment(0))
    assert view().event(known).data == {"text": "hi"}


def test_a_summary_of_hidden_results_stays_hidden():
    reply = Message("assistant", "Done.", summary=Summary("SECRET score", 2))
    assert view().messages([reply]) == [Message("assistant", "Done.")]


def test_interim_text_is_shown_only_if_the_settings_say_so():
    message = Message("assistant", "One moment.", (ToolCall("track", {}),))
    assert view().message(message).content == ""
    assert view(show_interim_text=True).message(message).content == "One moment."


@pytest.mark.parametrize(
    "error", [StepwellError("UNAVAILABLE", "redis://SECRET"), NoRoom("LIMIT_EXCEEDED", "SECRET")]
)
def test_the_deployment_s_troubles_keep_their_kind_and_lose_their_words(error):
    shown = view().refusal(error)
    assert (type(shown), shown.code) == (type(error), error.code)
    assert "SECRET" not in shown.message
