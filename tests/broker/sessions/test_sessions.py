"""Conversations that outlast a run. A test that takes `fleet` runs once for each store."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell import Limits, StepwellError
from stepwell_shared.machine.state import Session
from stepwell_shared.records.messages import Message
from stepwell_shared.values import to_json
from tests.support import conversations, dynamodb_server
from tests.support.agents import call, plan
from tests.support.conversations import NEEDS_APPROVAL, Talk
from tests.support.fleet import QUICK, Fleet
from tests.support.waiting import PATIENCE, wait_for


@pytest.fixture(scope="module")
def dynamodb():
    with dynamodb_server.running() as server:
        yield server


@pytest.fixture(scope="module", params=["managed", "dynamodb"])
def fleet(request, dynamodb, redis_server, tmp_path_factory):
    settings = dynamodb.settings() if request.param == "dynamodb" else ""
    folder, timing = tmp_path_factory.mktemp("fleet"), QUICK | {"lease": 2}
    with Fleet(folder, redis_server, conversations.__name__, settings, timing) as fleet:
        fleet.start_workers(2)
        yield fleet


def is_managed(fleet):
    return fleet.store.settings.agent_sessions.store == "managed"


def test_a_turn_sees_the_turns_before_it_and_no_other_sessions(fleet):
    talk = Talk(fleet)
    assert talk.say("one") == ["one"]
    assert talk.say("two") == ["one", "two"]
    assert Talk(fleet).say("three") == ["three"]
    assert Talk(fleet, "other", talk.id).say("four") == ["four"]
    assert Talk(fleet, "chat", talk.id, "anyone").say("five") == ["one", "two", "five"]


def test_turns_queue_in_order_behind_one_that_waits_for_approval(fleet):
    talk = Talk(fleet)
    first, second = talk.submit("one"), talk.submit(NEEDS_APPROVAL)
    (approval,) = fleet.approvals(second)
    third = talk.submit("three")
    assert Talk(fleet).say("elsewhere") == ["elsewher"]
    assert (first.status(), third.status()) == ("succeeded", "queued")
    assert talk.roles() == "user assistant"
    fleet.client.approvals.approve(approval.id, actor="ana")
    assert json.loads(third.result(PATIENCE).output) == ["one", NEEDS_APPROVAL[:8], "three"]
    assert talk.roles() == "user assistant user assistant tool assistant user assistant"


def test_turns_submitted_at_once_are_neither_lost_nor_interleaved(fleet):
    talk = Talk(fleet)
    with ThreadPoolExecutor(8) as threads:
        seen = sorted(threads.map(talk.say, "abcdefgh"), key=len)
    assert sorted(seen[-1]) == list("abcdefgh")
    assert seen == [seen[-1][:length] for length in range(1, 9)]
    assert [one.content for one in talk.messages()][::2] == seen[-1]


def test_a_turn_that_is_cancelled_or_blocked_does_not_hold_up_the_next(fleet):
    talk = Talk(fleet)
    waiting, queued, rude, last = map(talk.submit, (NEEDS_APPROVAL, "queued", "rude", "last"))
    fleet.approvals(waiting)
    queued.cancel()
    assert (queued.result(PATIENCE).status, rude.status()) == ("cancelled", "queued")
    waiting.cancel()
    assert json.loads(last.result(PATIENCE).output) == [NEEDS_APPROVAL[:8], "last"]
    assert rude.result(PATIENCE).status == "blocked"
    assert talk.roles() == "user assistant tool assistant user assistant"


def test_a_turn_that_is_refused_before_a_model_takes_it_in_leaves_nothing(fleet):
    talk = Talk(fleet, "narrow")
    talk.say("one")
    for text, options, code in [
        ("x" * 5000, {"limits": Limits(max_context_bytes=4000)}, "LIMIT_EXCEEDED"),
        ("hello", {"permissions": []}, "PERMISSION_DENIED"),
        ("secret", {}, "GUARD_BLOCKED"),
        ("x" * 20_000, {}, "MODEL_FAILED"),
        ("taboo", {}, "MODEL_FAILED"),
    ]:
        assert talk.submit(text, **options).result(PATIENCE).error.code == code
    assert talk.say("two") == ["one", "two"]


@pytest.mark.parametrize(
    ("name", "limits", "status"),
    [("chat", Limits(max_context_bytes=10_000), "failed"), ("narrow", None, "succeeded")],
)
def test_a_result_that_overflowed_the_context_is_cut_for_later_turns(fleet, name, limits, status):
    talk, large = Talk(fleet, name), plan(call("fill", size=30_000))
    talk.say("one")
    assert talk.submit(large, limits=limits).result(PATIENCE).status == status
    assert talk.say("three", limits=limits) == ["one", large[:8], "three"]
    assert max(len(message.content) for message in talk.messages()) == 30_000


def test_a_session_that_outgrows_the_context_is_sent_its_newest_turns(fleet):
    talk, limits = Talk(fleet), Limits(max_context_bytes=10_000)
    seen = [talk.say(letter * 4000, limits=limits) for letter in "abc"]
    assert seen[-1] == ["b" * 8, "c" * 8]


def test_a_resent_submit_adds_no_second_turn(fleet):
    talk = Talk(fleet)
    assert len({talk.submit("one", idempotency_key=talk.id).id for _ in range(2)}) == 1
    assert talk.say("two") == ["one", "two"]


def test_another_user_sees_and_changes_nothing_of_a_session(fleet):
    anas = Talk(fleet, "private", user_id="ana")
    bens = Talk(fleet, "private", anas.id, "ben")
    anas.say("secret")
    live = anas.submit(NEEDS_APPROVAL)
    assert (list(bens.messages()), bens.delete()) == ([], False)
    assert bens.say("hello") == ["hello"]
    assert bens.delete() is True
    live.cancel()
    assert anas.say("again")[0] == "secret"


def test_ids_that_look_like_keys_or_are_long_name_only_their_own_session(fleet):
    long = "語" * 511
    places = [("a:b", "c"), ("a", "b:c"), ("a", "b"), ("a", "b:messages"), ("a", "b%3Ac")]
    for user_id, id in [*places, (long, long + "1"), (long, long + "2")]:
        talk = Talk(fleet, "private", id, user_id)
        assert talk.say("hi") == ["hi"]
        assert talk.roles() == "user assistant"


def test_a_missing_user_or_a_bad_id_is_refused_and_nothing_is_queued(fleet):
    nobodys, sessions = Talk(fleet, "private"), fleet.client.sessions
    before = fleet.client.runs.list().page().items[:1]
    attempts = (lambda: nobodys.submit("hi"), nobodys.messages, nobodys.delete)
    for attempt in (*attempts, lambda: sessions.list("private")):
        with pytest.raises(StepwellError, match="INVALID_INPUT: user_id: agent 'private' keeps"):
            attempt()
    for id in ("", "x" * 513, 7, "\ud800"):
        with pytest.raises(StepwellError, match="INVALID_INPUT: session_id"):
            fleet.submit("chat", session_id=id)
    with pytest.raises(StepwellError, match=r"NOT_FOUND.*Did you mean 'chat'"):
        sessions.messages("chatt", "s")
    with pytest.raises(StepwellError, match="INVALID_INPUT: cursor"):
        Talk(fleet).messages().page("-1")
    assert [run.id for run in fleet.client.runs.list().page().items[:1]] == [r.id for r in before]


def test_the_window_holds_whole_turns_and_all_is_stored(fleet):
    talk = Talk(fleet, "forgetful")
    talk.say(plan(call("fill")))
    assert len(talk.say("two")) == 2
    # Six messages would begin in the middle of the first turn.
    assert talk.say("three") == ["two", "three"]
    assert talk.say(plan(*[call("fill")] * 5)) == ["x"] * 5
    assert talk.say("five") == ["five"]
    assert len(list(talk.messages())) == 4 + 2 + 2 + 12 + 2


def test_messages_are_read_a_page_at_a_time(fleet):
    talk = Talk(fleet)
    run = talk.submit(plan([call("unapproved"), call("fill")]))
    wait_for(lambda: len(run.inspect().messages) == 3)
    fleet.client.approvals.approve(fleet.approvals(run)[0].id, actor="ana")
    run.result(PATIENCE)
    first = talk.messages().page(limit=3)
    second = talk.messages().page(first.next, limit=2)
    assert (len(first.items), second.next) == (3, None)
    assert first.items + second.items == list(talk.messages())
    calls, results = first.items[1].calls, [first.items[2], second.items[0]]
    assert {one.id for one in calls} == {one.call_id for one in results}


def test_deleting_is_refused_under_a_live_turn_and_then_forgets_everything(fleet):
    talk = Talk(fleet)
    talk.say("one")
    live = talk.submit(NEEDS_APPROVAL)
    fleet.approvals(live)
    with pytest.raises(StepwellError, match=f"CONFLICT.*{live.id}"):
        talk.delete()
    live.cancel()
    assert (talk.delete(), talk.delete(), talk.roles()) == (True, False, "")
    # Its runs are kept, and can still be found by it.
    keys = fleet.keys()
    assert [key for key in keys if talk.id in key] == [f"label:session:{talk.id}"]
    assert talk.say("two") == ["two"]


def test_an_idle_session_expires_but_never_under_a_live_turn(fleet):
    busy, idle = Talk(fleet, "fleeting"), Talk(fleet, "fleeting")
    first, live = busy.submit(NEEDS_APPROVAL), busy.submit(NEEDS_APPROVAL)
    fleet.client.approvals.approve(fleet.approvals(first)[0].id, actor="ana")
    fleet.approvals(live)
    idle.say("one")
    wait_for(lambda: not idle.roles(), "the idle session to expire")
    last = busy.submit("last")
    live.cancel()
    assert len(json.loads(last.result(PATIENCE).output)) == 3
    assert idle.say("two") == ["two"]


def test_sessions_are_listed_newest_first_where_the_store_can(fleet):
    talks = [Talk(fleet, "private", user_id="lister") for _ in range(3)]
    for talk in talks:
        talk.say("hi")
    listing = fleet.client.sessions.list("private", "lister")
    if not is_managed(fleet):
        with pytest.raises(StepwellError, match="INVALID_CONFIG: the DynamoDB store can't list"):
            next(listing)
        return
    talks[1].delete()
    Talk(fleet, "private", user_id="lister").submit("rude").result(PATIENCE)
    first = listing.page(limit=1)
    assert [one.id for one in first.items + listing.page(first.next).items] == [
        talks[2].id,
        talks[0].id,
    ]
    assert (first.items[0].user_id, first.items[0].message_count) == ("lister", 2)
    assert list(fleet.client.sessions.list("private", "stranger")) == []


def test_a_long_turn_is_copied_by_a_step_and_read_whole(fleet):
    if not is_managed(fleet):
        pytest.skip("every turn is copied to DynamoDB by a step")
    talk, long = Talk(fleet), plan([call("fill", size=300_000)] * 12, call("unapproved"))
    run, after = talk.submit(long), talk.submit("two")
    fleet.approvals(run)
    run.cancel()
    assert json.loads(after.result(PATIENCE).output) == [long[:8], "two"]
    assert list(talk.messages())[-3:-2] == run.inspect().messages[-1:]
    assert talk.roles().count("tool") == 13


def test_turns_outlive_every_worker(fleet):
    talk = Talk(fleet)
    _, second, third = map(talk.submit, ("one", NEEDS_APPROVAL, "three"))
    (approval,) = fleet.approvals(second)
    for worker in fleet.workers:
        worker.kill()
    fleet.client.approvals.approve(approval.id, actor="ana")
    fourth = talk.submit("four")
    fleet.start_worker()
    assert json.loads(fourth.result(PATIENCE).output) == [
        "one",
        NEEDS_APPROVAL[:8],
        "three",
        "four",
    ]
    assert third.status() == "succeeded"


# Last, since every query of moto's reads its whole table.
def test_a_turn_on_ten_thousand_messages_reads_only_its_window(fleet, dynamodb):
    talk = Talk(fleet, "forgetful")
    talk.say("first")
    assert talk.roles() == "user assistant"
    key = fleet.store.keys.session(Session(talk.agent, talk.id))
    roles = ("user", "assistant")
    stored = [to_json(Message(roles[n % 2], f"{n:<1000}")) for n in range(2, 10_000)]
    if is_managed(fleet):
        fleet.redis.raw.rpush(f"{key}:messages", *stored)
    else:
        dynamodb.add_messages(key, stored)

    def messages_read():
        if is_managed(fleet):
            return fleet.redis.raw.info("stats")["total_net_output_bytes"] // 1000
        return dynamodb.seen["items"]

    before = messages_read()
    assert [text.strip() for text in talk.say("last")] == ["9996", "9998", "last"]
    # In Redis the count is of all kilobytes sent, to anyone.
    assert 5 <= messages_read() - before <= (1000 if is_managed(fleet) else 5)
    assert talk.messages().page("10000").items[0].content == "last"


ASKS = {"role": "assistant", "calls": [{"name": "find", "arguments": {}, "id": "toolu:1"}]}
FOUND = {"role": "tool", "call_id": "toolu:1", "content": "found"}
USER, REPLY = Message("user", "one"), Message("assistant", "ok")


def test_an_imported_history_is_what_the_next_turn_is_sent(fleet):
    talk, add = Talk(fleet), fleet.client.sessions.add
    assert add("chat", talk.id, [USER, ASKS, FOUND, REPLY]) == 4
    assert talk.say("two") == ["one", "two"]

    add("chat", talk.id, list(talk.messages())[:4])

    assert talk.say("three") == ["one", "two", "one", "three"]
    calls = [call.id for one in talk.messages() for call in one.calls]
    assert calls == [one.call_id for one in talk.messages() if one.name == "find"]
    assert len(set(calls)) == 2 and all(id.isidentifier() for id in calls)
    fleet.approvals(live := talk.submit(NEEDS_APPROVAL))
    with pytest.raises(StepwellError, match=f"CONFLICT.*{live.id}"):
        add("chat", talk.id, [USER, REPLY])


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([REPLY], r"\[0\]: a reply must follow"),
        ([USER, ASKS, USER, REPLY], r"\[2\]: put the result of call 'toolu:1' before it"),
        ([USER, REPLY, FOUND], r"\[2\]: its call_id names no unanswered call"),
        ([{"role": "system", "content": "Be kind."}], "Instructions are the agent's"),
        ([USER, {"role": "assistant", "content": " "}], "it is empty"),
        ([USER, {"role": "assistant", "text": "ok"}], "unknown field `text`"),
        ([USER, REPLY, USER], "end on the assistant's answer"),
        ([USER, REPLY] * 501, "give 1 to 1,000"),
        ("hello", "give a list"),
    ],
)
def test_a_history_that_a_provider_would_refuse_is_not_imported(fleet, messages, words):
    talk = Talk(fleet)
    with pytest.raises(StepwellError, match=f"INVALID_INPUT: messages.*{words}"):
        fleet.client.sessions.add("chat", talk.id, messages)
    assert talk.roles() == ""
