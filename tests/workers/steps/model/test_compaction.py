"""Older messages that are replaced by a summary, in what a model is sent."""

import json
import re
from secrets import token_hex

import pytest

from stepwell import Compact, Limits, Memory, Message, ModelError, ToolCall, define_tool
from stepwell.testing import scripted_model
from tests.support import dynamodb_server, ledger
from tests.support.agents import agent
from tests.support.fleet import Fleet
from tests.support.waiting import PATIENCE

PADDING = "." * 400


def facts_in(text):
    return sorted({*map(int, re.findall(r"fact(\d+)", text))})


def summarize(request):
    [asked] = request.messages
    ledger.record("summary", size=len(asked.content), instructions=request.instructions)
    if "fail" in asked.content:
        return ModelError("unavailable", "down", billed=False)
    return "So far: " + " ".join(f"fact{number}" for number in facts_in(asked.content))


def recall(request):
    """Answer with every fact that was sent, after checking the history as a provider would."""
    calls = [call.id for one in request.messages for call in one.calls]
    assert calls == [one.call_id for one in request.messages if one.role == "tool"]
    assert request.messages[0].role == "user"
    text = " ".join(one.content for one in request.messages if one.role != "assistant")
    facts = facts_in(text)
    if (wanted := re.search(r"collect (\d+)", text)) and len(facts) < int(wanted[1]):
        return [ToolCall("fetch", {"number": max(facts, default=-1) + step}) for step in (1, 2)]
    return json.dumps({"facts": facts, "bytes": len(text), "messages": len(request.messages)})


@define_tool(effects="read")
def fetch(number: int) -> str:
    """Fetch a fact."""
    return f"fact{number} {PADDING}"


def remembering(name, at_tokens=1000, **memory):
    model = scripted_model([summarize], id="summarizer", cost_micros=7)
    compact = Compact(at_tokens=at_tokens, keep_turns=2, model=model, instructions="Sum up.")
    limits = Limits(max_cost_micros=10_000, max_context_bytes=12_000, max_tool_calls=99)
    options = {"memory": Memory(compact=compact, **memory), "limits": limits, "tools": [fetch]}
    return agent(name, [recall] * 300, **options)


chat = remembering("chat")
terse = remembering("terse", at_tokens=10**6, max_session_messages=12)


def say(fleet, text, session, agent="chat", **options):
    outcome = fleet.run(agent, text, session_id=session, **options)
    assert outcome.status == "succeeded", outcome
    return json.loads(outcome.output) | {"cost": outcome.cost_micros}


@pytest.fixture
def session():
    return token_hex(4)


def check_a_long_chat(fleet, session):
    answers = [say(fleet, f"fact{number} {PADDING}", session) for number in range(24)]

    assert [one["facts"] for one in answers] == [list(range(n + 1)) for n in range(24)]
    assert max(one["bytes"] for one in answers) < 4000
    assert min(one["messages"] for one in answers[2:]) == 5
    assert 3 <= sum(one["cost"] for one in answers) / 7 <= 8
    stored = list(fleet.client.sessions.messages("chat", session))
    assert [one.content for one in stored[::2]] == [f"fact{n} {PADDING}" for n in range(24)]


def test_a_long_chat_remembers_its_start_and_its_stored_history_stays_whole(fleet, session):
    check_a_long_chat(fleet, session)
    assert {entry["instructions"] for entry in fleet.ledger("summary")} == {"Sum up."}


def test_so_it_does_in_dynamodb(redis_server, tmp_path, session):
    module = "tests.workers.steps.model.test_compaction"
    with (
        dynamodb_server.running() as server,
        Fleet(tmp_path, redis_server, module, server.settings()) as fleet,
    ):
        fleet.start_worker()
        check_a_long_chat(fleet, session)


def test_the_cap_on_messages_forgets_nothing_either(fleet, session):
    answers = [say(fleet, f"fact{number}", session, "terse") for number in range(20)]

    assert answers[-1]["facts"] == list(range(20))
    assert max(one["messages"] for one in answers) <= 12


def test_one_long_run_is_compacted_in_steps_of_their_own_and_the_next_turn_goes_on(fleet, session):
    run = fleet.submit("chat", "collect 40", session_id=session)

    answer = json.loads(run.result(PATIENCE).output)

    assert answer["facts"] == list(range(40)) and answer["bytes"] < 4000
    summaries = [step for step in run.inspect().steps if step.id.startswith("s")]
    assert {(step.name, step.status, step.cost_micros) for step in summaries} == {
        ("summarizer", "ok", 7)
    }
    assert run.result().cost_micros == 7 * len(summaries)
    assert len(run.inspect().messages) == 62
    assert say(fleet, "fact40", session)["facts"] == list(range(41))


@pytest.mark.parametrize("why", ["its model fails", "no money is left"])
def test_without_a_summary_the_run_is_trimmed_and_goes_on(fleet, session, why):
    options = {"limits": Limits(max_cost_micros=1)} if why == "no money is left" else {}
    words = "fail" if why == "its model fails" else ""

    answers = [say(fleet, f"fact{n} {words} {PADDING}", session, **options) for n in range(12)]

    assert answers[-1] | {"bytes": 0} == {
        "facts": [9, 10, 11],
        "messages": 5,
        "cost": 0,
        "bytes": 0,
    }


def test_a_session_of_a_thousand_turns_reads_and_sends_what_one_of_a_hundred_does(fleet):
    def figures(turns):
        session = token_hex(4)
        pair = [Message("user", f"hello {PADDING}"), Message("assistant", "hi")]
        for _ in range(turns // 100):
            fleet.client.sessions.add("chat", session, pair * 100)
        say(fleet, "first", session)
        before = fleet.redis.raw.info("commandstats")["cmdstat_lrange"]["calls"]
        answer = say(fleet, "second", session)
        return answer, fleet.redis.raw.info("commandstats")["cmdstat_lrange"]["calls"] - before

    (short, few_reads), (long, many_reads) = figures(100), figures(1000)

    assert short == long and many_reads <= 1.25 * few_reads


def test_a_run_can_be_forked_at_a_summary(fleet):
    run = fleet.submit("chat", "collect 20")
    run.result(PATIENCE)
    first = next(step for step in run.inspect().steps if step.id.startswith("s"))

    outcome = run.fork(at=first.id).result(PATIENCE)

    assert json.loads(outcome.output)["facts"] == list(range(20))
