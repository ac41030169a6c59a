"""What is particular to sessions in DynamoDB. test_sessions.py has what both stores share."""

import json

import pytest

from stepwell import Limits, StepwellError
from stepwell_broker.sessions import turns
from stepwell_broker.sessions.opening import open_sessions
from stepwell_broker.sessions.stores import MAX_EXTERNAL_MESSAGE
from stepwell_shared.machine.state import Session
from stepwell_shared.records.messages import Message
from stepwell_shared.values import to_json
from tests.support import conversations, dynamodb_server
from tests.support.agents import call, plan
from tests.support.conversations import NEEDS_APPROVAL, Talk
from tests.support.fleet import Fleet
from tests.support.races import just_before
from tests.support.waiting import PATIENCE, wait_for


@pytest.fixture(scope="module")
def server():
    with dynamodb_server.running() as server:
        yield server


@pytest.fixture
def dynamodb(server):
    server.seen.clear()
    yield server
    server.refused, server.throttled = {}, False


@pytest.fixture(scope="module")
def fleet(server, redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with Fleet(folder, redis_server, conversations.__name__, server.settings()) as fleet:
        fleet.start_worker()
        yield fleet


def store_of(fleet, **changes):
    config = fleet.store.settings.agent_sessions
    return open_sessions(fleet.store, config.model_copy(update=changes))


def test_a_window_that_comes_in_several_pages_is_read_whole(fleet, dynamodb):
    talk = Talk(fleet)
    largest = MAX_EXTERNAL_MESSAGE - len(to_json(Message("user", "x"))) + 1
    for letter in "abcd":
        talk.say(letter * largest)
    assert talk.say("last") == [*(letter * 8 for letter in "abcd"), "last"]
    assert dynamodb.seen["cut_pages"] > 0
    assert [len(one.content) for one in talk.messages()][:8:2] == [largest] * 4
    assert talk.delete() and dynamodb.items(talk.id) == []


def test_each_tenant_has_its_own_session_of_one_id(fleet):
    sessions, tenants = store_of(fleet), ("acme", "x" * 512, "x" * 511 + "y", None)
    owned = [Session("a", "é" * 100, external=True, tenant=tenant) for tenant in tenants]
    for session in owned:
        sessions.add(session, [Message("user", str(session.tenant))])
    assert sessions.delete(owned[0])
    said = [[one.content for one in sessions.page(session, None, 9).items] for session in owned]
    assert said == [[], *([str(tenant)] for tenant in tenants[1:])]


def test_an_input_over_the_item_limit_fails_its_turn_and_joins_no_session(fleet):
    talk = Talk(fleet)
    error = talk.submit("é" * 205_000).result(PATIENCE).error
    assert error.code == "LIMIT_EXCEEDED" and "DynamoDB, whose items hold 400 KB" in error.message
    assert talk.say("next") == ["next"]


def test_a_result_over_the_item_limit_fails_its_turn_and_leaves_a_whole_history(fleet):
    talk = Talk(fleet)
    error = talk.submit(plan(call("fill", size=410_000))).result(PATIENCE).error
    assert error.code == "LIMIT_EXCEEDED" and "400 KB" in error.message
    assert talk.roles() == "user assistant tool assistant"
    assert list(talk.messages())[2].content == "[Too large to store.]"
    assert len(talk.say("next")) == 2


def test_a_turn_that_is_resumed_twice_is_in_its_session_once(fleet):
    talk = Talk(fleet)
    talk.say("hi")
    run = talk.submit(NEEDS_APPROVAL)
    for _ in range(2):
        fleet.approvals(run)
        run.cancel()
        run.result(PATIENCE)
        run = run.resume()
    fleet.client.approvals.approve(fleet.approvals(run)[0].id, actor="ana")

    assert len(talk.say("next")) == 3
    assert talk.roles() == "user assistant user assistant tool assistant user assistant"


def test_writes_that_the_table_leaves_unprocessed_are_sent_again(fleet, dynamodb):
    dynamodb.throttled, talk = True, Talk(fleet)
    talk.say(plan([call("fill")] * 27))
    assert talk.roles() == f"user assistant {'tool ' * 27}assistant"
    assert dynamodb.seen["BatchWriteItem"] > 2


def test_a_batch_that_would_be_over_16_mb_as_it_is_sent_is_split(fleet, dynamodb):
    sessions, sizes = store_of(fleet), []
    sessions._db.meta.events.register(
        "before-send", lambda request, **_: sizes.append(len(request.body))
    )
    # 10 MB as it is stored, and 30 MB in the request's escapes.
    message = {"message": {"S": "é" * (MAX_EXTERNAL_MESSAGE // 2)}}
    keys = [{"pk": {"S": "accents"}, "sk": {"S": str(number)}} for number in range(25)]
    sessions._write({"PutRequest": {"Item": key | message}} for key in keys)
    assert len(sizes) == 2 and max(sizes) < 16_000_000
    assert len(dynamodb.items("accents")) == 25
    sessions._remove(keys)


def test_a_table_that_takes_one_write_at_a_time_gets_them_all(fleet, dynamodb, monkeypatch):
    sessions = store_of(fleet)
    write = sessions._db.batch_write_item

    def one_at_a_time(RequestItems):
        ((table, (first, *left)),) = RequestItems.items()
        write(RequestItems={table: [first]})
        return {"UnprocessedItems": {table: left} if left else {}}

    monkeypatch.setattr(sessions._db, "batch_write_item", one_at_a_time)
    keys = [{"pk": {"S": "slowly"}, "sk": {"S": str(number)}} for number in range(10)]
    sessions._write({"PutRequest": {"Item": key}} for key in keys)
    assert len(dynamodb.items("slowly")) == 10


def test_a_copy_that_stops_half_way_is_repeated_and_the_next_turn_waits_for_it(fleet, dynamodb):
    dynamodb.refused, talk = {"PutItem": "InternalServerError"}, Talk(fleet)
    assert talk.say("one") == ["one"]
    second = talk.submit("two")
    wait_for(lambda: dynamodb.seen["refusals"] >= 3)
    assert second.status() == "queued"
    dynamodb.refused = {}
    assert json.loads(second.result(PATIENCE).output) == ["one", "two"]
    assert talk.roles() == "user assistant user assistant"
    assert len(dynamodb.items(talk.id)) == 4 + 1


def test_an_import_writes_over_no_turn_and_no_other_import(fleet, monkeypatch):
    def meanwhile():
        assert talk.say("during") == ["before", "during"]
        wait_for(lambda: "messages are being added" in fleet.logs or not fleet.busy_keys())
        with pytest.raises(StepwellError, match="CONFLICT: messages are being added"):
            store_of(fleet).add(session, [Message("user", "another")])

    talk, sessions = Talk(fleet), store_of(fleet)
    talk.say("before")
    session = Session("chat", talk.id, external=True)
    monkeypatch.setattr(turns, "WAIT_FOR_A_COPY", 0)
    fleet.wait_until_at_rest()
    just_before(monkeypatch, sessions, "_put_messages", meanwhile)

    sessions.add(session, [Message("user", "imported"), Message("assistant", "ok")])

    assert talk.say("after") == ["before", "imported", "during", "after"]


def test_a_turn_that_comes_during_a_delete_can_be_resumed(fleet, monkeypatch):
    talk, sessions = Talk(fleet), store_of(fleet)
    talk.say("before")
    came = just_before(monkeypatch, sessions, "_remove", lambda: talk.submit(NEEDS_APPROVAL))

    assert sessions.delete(Session("chat", talk.id, external=True))

    fleet.approvals(came[0])
    came[0].cancel()
    fleet.wait_until_at_rest()
    resumed = came[0].resume()
    fleet.client.approvals.approve(fleet.approvals(resumed)[0].id, actor="ana")
    assert talk.say("next") == [NEEDS_APPROVAL[:8], "next"]


def test_a_copy_repeated_long_after_adds_nothing(fleet, dynamodb):
    talk = Talk(fleet)
    first = talk.submit("one")
    talk.say("two")
    roles, session = talk.roles(), Session("chat", talk.id, external=True)
    store_of(fleet).append(session, first.id)
    assert talk.roles() == roles
    talk.delete()
    store_of(fleet).append(session, first.id)
    assert dynamodb.items(talk.id) == []


def test_the_next_turn_clears_away_an_expired_sessions_items(fleet, dynamodb):
    talk = Talk(fleet, "fleeting")
    talk.say(plan(call("fill")))
    wait_for(lambda: not talk.roles())
    talk.say("anew")
    fleet.wait_until_at_rest()
    assert len(dynamodb.items(talk.id)) == 2 + 1


def test_a_turn_waits_out_an_outage(fleet, dynamodb):
    talk = Talk(fleet)
    talk.say("one")
    fleet.wait_until_at_rest()
    dynamodb.refused = {"Query": "InternalServerError"}
    run = talk.submit("two")
    wait_for(lambda: dynamodb.seen["refusals"])
    with pytest.raises(StepwellError, match="UNAVAILABLE: DynamoDB table 'sessions'"):
        store_of(fleet).tail(Session("chat", talk.id, external=True), 1, run.id)
    dynamodb.refused = {}
    assert json.loads(run.result(PATIENCE).output) == ["one", "two"]


def test_a_turn_that_an_outage_outlasts_names_the_table(fleet, dynamodb):
    dynamodb.refused = {"GetItem": "InternalServerError"}
    error = Talk(fleet).submit("one", limits=Limits(max_duration=0.2)).result(PATIENCE).error
    assert error.code == "TIMEOUT" and "DynamoDB table 'sessions'" in error.message


def test_a_turn_that_is_denied_the_table_fails_at_once_and_says_why(fleet, dynamodb):
    dynamodb.refused = {"GetItem": "AccessDeniedException"}
    error = Talk(fleet).submit("one").result(PATIENCE).error
    assert error.code == "INVALID_CONFIG" and "AccessDenied" in error.message


def test_a_missing_table_wrong_keys_or_an_unknown_profile_are_refused_at_once(fleet, dynamodb):
    dynamodb.create_table("by-id", keys=["id"])
    for change in ({"table": "missing"}, {"table": "by-id"}, {"auth": "nobody"}):
        with pytest.raises(StepwellError, match=r"INVALID_CONFIG.*Check \[agent_sessions\]"):
            store_of(fleet, **change)


def test_a_turn_stays_with_the_store_that_it_was_submitted_to(new_fleet, dynamodb):
    fleet = new_fleet(module=conversations.__name__)
    old, talk = fleet.start_worker(), Talk(fleet)
    _, unapproved, last = map(talk.submit, ("one", NEEDS_APPROVAL, "last"))
    (approval,) = fleet.approvals(unapproved)
    old.kill()
    fleet.write("stepwell.toml", (fleet.folder / "stepwell.toml").read_text() + dynamodb.settings())
    fleet.start_worker()
    fleet.client.approvals.approve(approval.id, actor="ana")
    assert json.loads(last.result(PATIENCE).output) == ["one", NEEDS_APPROVAL[:8], "last"]
