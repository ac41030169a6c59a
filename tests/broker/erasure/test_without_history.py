"""Erasing from Redis, a file store and DynamoDB, with no history."""

import asyncio
import json
import signal
from contextlib import suppress

import pytest

from stepwell import AsyncClient, CallInDoubt, Client, Erasure, StepwellError
from stepwell_broker.commit.commits import commit
from stepwell_broker.runs.records import read_run
from stepwell_broker.sessions.dynamodb import DynamoSessions
from stepwell_shared.machine.facts import Orphaned
from stepwell_shared.machine.state import Session
from tests.broker.erasure.shop import *  # noqa: F403  (the agents)
from tests.broker.erasure.shop import A_LIFE, LIMITS, a_life, ended, marker
from tests.cli.shell import as_json, refusal, stepwell
from tests.support import dumps, dynamodb_server
from tests.support.agents import call, plan
from tests.support.fleet import Fleet
from tests.support.history import at_point
from tests.support.waiting import PATIENCE, wait_for

SAID = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
DYING = """
import os, signal, sys
from stepwell import Client
from stepwell_broker import faults

die = lambda: os.kill(os.getpid(), signal.SIGKILL)
faults.observers.append(lambda at, _: at == "erasure noted" and die())
Client().erase_user(sys.argv[1], actor="dpo")
"""


@pytest.fixture(scope="module")
def dynamo():
    with dynamodb_server.running() as server:
        yield server


@pytest.fixture(scope="module", params=["redis", "dynamodb"])
def fleet(request, redis_server, tmp_path_factory, dynamo):
    folder = tmp_path_factory.mktemp("erasure")
    settings = f'{LIMITS}[files]\nurl = "{folder}/files"\n'
    settings += dynamo.settings() if request.param == "dynamodb" else ""
    with Fleet(folder, redis_server, __name__, settings) as fleet:
        fleet.start_workers()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("STEPWELL_PROJECT", str(folder))
            fleet.client.close()
            fleet.client, fleet.dynamo = Client(), dynamo
        yield fleet
        assert "own code failed" not in fleet.logs


def traces(fleet, word):
    dump = dumps.of_redis(fleet) | dumps.of_folder(fleet.folder / "files")
    return dumps.places_with(word, dump | dumps.of_dynamodb(fleet.dynamo))


def say(fleet, session, user, text):
    return fleet.client.submit("room", text, session_id=session, user_id=user)


def said_in(fleet, session):
    return [
        one.content for one in fleet.client.sessions.messages("room", session) if one.opens_turn
    ]


def test_a_user_goes_from_every_store_and_a_namesake_in_a_tenant_stays(fleet):
    client, word, kept = fleet.client, marker(), marker()
    theirs, namesake = a_life(fleet, client, word, word), a_life(fleet, client, kept, word, kept)
    assert any(place.startswith(str(fleet.folder)) for place in traces(fleet, word))

    erasing = AsyncClient.from_client(client).erase_user(word, actor="dpo")
    assert asyncio.run(erasing) == Erasure(**A_LIFE)
    with pytest.raises(StepwellError, match="NOT_FOUND"):
        theirs.done[0].status()
    assert [run.status() for run in namesake.live] == ["waiting", "queued"]

    counts = as_json(fleet.folder, "erase", "tenant", kept, "--yes")
    assert counts == A_LIFE | {"turns": 0, "in_doubt": []}
    assert traces(fleet, word) == traces(fleet, kept) == []


def test_a_dispatcher_finishes_for_a_caller_who_left_and_the_doubt_is_not_lost(fleet):
    client, word = fleet.client, marker()
    run = client.submit("clerk", plan(call("wire", note=word)), user_id=word)
    fleet.wait_for_entries("wire", run)
    [started] = run.inspect().messages[-1].calls
    with pytest.raises(StepwellError, match=r"TIMEOUT.*write that has begun"):
        client.erase_user(word, actor="dpo", timeout=0)
    assert "Not finished: 1 erasure" in stepwell(fleet.folder, "doctor").output

    fleet.store.call("ZADD", fleet.store.keys.erasures, 0, fleet.store.keys.erasure(None, word))
    fleet.release(run.id)
    wait_for(lambda: not traces(fleet, word), "the erasure's end")
    wait_for(lambda: f"left call {started.id}" in fleet.logs, "a word in the log")
    doubt = CallInDoubt(started.id, "wire", "clerk", run.id)
    assert client.erase_user(word, actor="dpo") == Erasure(runs=1, cancelled=1, in_doubt=(doubt,))
    assert client.erase_user(word, actor="dpo") == Erasure()


def test_a_worker_finishes_an_erasure_whose_process_was_killed(fleet):
    word = marker()
    a_life(fleet, fleet.client, word, word)
    fleet.write("dying.py", DYING)
    dying = fleet.spawn("dying", word)
    assert dying.process.wait(PATIENCE) == -signal.SIGKILL, dying.log
    wait_for(lambda: not traces(fleet, word), "the erasure's end")
    assert fleet.client.erase_user(word, actor="dpo") == Erasure(**A_LIFE)


def test_turns_go_from_a_shared_session_when_their_runs_are_long_gone(fleet):
    client, word, session, alone = fleet.client, marker(), marker(), marker()
    early = [ended(say(fleet, session, "bob", f"markearly{n}")) for n in range(4)]
    mine = ended(say(fleet, session, word, word))
    client.sessions.add("room", session, [SAID[0] | {"content": word}, SAID[1]], word)
    client.sessions.add("room", alone, SAID, word)
    for n in range(4):
        ended(say(fleet, session, None, f"late{n}"))
    fleet.store.call("ZADD", fleet.store.keys.retained, "XX", 0, mine.id)
    wait_for(lambda: not fleet.store.call("EXISTS", fleet.store.keys.run(mine.id)), "its purge")

    assert client.erase_user(word, actor="dpo") == Erasure(turns=3)
    assert traces(fleet, word) == traces(fleet, alone) == []
    assert said_in(fleet, session) == [f"markearly{n}" for n in range(4)] + [
        f"late{n}" for n in range(4)
    ]
    # It is from before their first turn.
    assert "So far: markearly0" in str(early[-1].inspect().messages)
    assert "So far: markearly0" in str([*client.sessions.messages("room", session)])


def test_a_summary_that_another_s_turn_is_writing_meanwhile_goes_too(fleet):
    word, session = marker(), marker()
    for user, text in [(word, word), ("bob", f"hold-{session}"), ("bob", "three")]:
        ended(say(fleet, session, user, text))
    summarizing = say(fleet, session, "bob", "four")
    fleet.wait_for_entries(session)

    with at_point("erasure cut turns", lambda: fleet.release(session)):
        assert fleet.client.erase_user(word, actor="dpo") == Erasure(runs=1, turns=1)
    ended(summarizing)
    assert said_in(fleet, session)[1:] == ["three", "four"]
    assert traces(fleet, word) == []


def test_a_worker_s_own_copy_of_another_s_live_fork_is_not_sent_to_the_model(fleet):
    client, word, session = fleet.client, marker(), marker()
    ended(client.submit("hall", word, session_id=session, user_id=word))
    turn = client.submit("hall", "dawdle", session_id=session, user_id="bob")
    fleet.release(turn.id)
    assert turn.result(PATIENCE).output == "1"
    fork = turn.fork("m1")
    fleet.wait_for_entries("dawdle", fork)

    client.erase_user(word, actor="dpo")
    fleet.release(fork.id)
    assert fork.result(PATIENCE).output == "0"


def test_a_turn_of_format_1_is_known_by_its_run(fleet):
    if fleet.store.settings.agent_sessions.store != "managed":
        pytest.skip("It edits the messages in Redis.")
    word, session, keys = marker(), marker(), fleet.store.keys
    for user, text in [("bob", "one"), (word, word), (None, "three")]:
        ended(say(fleet, session, user, text))
    key = keys.session_messages(keys.session(Session("room", session)))
    fleet.store.call("LSET", key, 2, json.dumps({"role": "user", "content": word}))
    assert fleet.client.erase_user(word, actor="dpo").turns == 1
    assert (said_in(fleet, session), traces(fleet, word)) == (["one", "three"], [])


@pytest.mark.parametrize("has_earlier_turns", [False, True])
def test_a_frozen_worker_s_late_copy_to_dynamodb_is_taken_back(
    fleet, has_earlier_turns, monkeypatch
):
    if fleet.store.settings.agent_sessions.store == "managed":
        pytest.skip("In Redis a late copy is refused by its script.")
    store, word, name = fleet.store, marker(), marker()
    if has_earlier_turns:
        ended(say(fleet, name, "bob", "one"))
        said_in(fleet, name)
    session, late = (
        Session("room", name, external=True),
        DynamoSessions(store, store.settings.agent_sessions),
    )
    write = late._put_messages

    def erase_first(*arguments):
        fleet.client.erase_user(word, actor="dpo")
        write(*arguments)

    monkeypatch.setitem(fleet.dynamo.refused, "BatchWriteItem", "InternalServerError")
    run = ended(say(fleet, name, word, word))
    # As if the worker that is about to write had lost its lease.
    wait_for(lambda: read_run(store, run.id).steps["archive"].failures, "a failed copy")
    fleet.workers[0].freeze()
    try:
        commit(store, run.id, Orphaned("archive"))
        store.call("HDEL", store.keys.run(run.id), "lease:archive")
        monkeypatch.delitem(fleet.dynamo.refused, "BatchWriteItem")
        monkeypatch.setattr(late, "_put_messages", erase_first)
        with suppress(StepwellError):
            late.append(session, run.id)
    finally:
        fleet.workers[0].thaw()
    assert said_in(fleet, name) == ["one"] * has_earlier_turns
    # The real worker may have been frozen in a try of its own.
    wait_for(lambda: not traces(fleet, word), "every late copy to be taken back")


def test_it_needs_no_worker_and_refuses_an_empty_id(new_fleet):
    fleet, word = new_fleet(module=None), marker()
    fleet.client.submit_many("clerk", [word] * 120, user_id=word)
    client = fleet.client
    for erase in (client.erase_user, client.tenants.erase):
        for id, actor in [("", "dpo"), (None, "dpo"), (word, "")]:
            with pytest.raises(StepwellError, match="INVALID_INPUT"):
                erase(id, actor=actor)
    with pytest.raises(StepwellError, match="INVALID_INPUT: tenant"):
        client.erase_user(word, "", actor="dpo")
    assert "--yes" in refusal(fleet.folder, "erase", "user", word)
    assert "Erased 120 runs." in stepwell(fleet.folder, "erase", "user", word, "--yes").output
    assert dumps.places_with(word, dumps.of_redis(fleet)) == []
