"""Erasing from Redis and SQL. The workers have no `history_url`, so the tests do the copying."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell import Erasure, File, StepwellError
from stepwell_broker.audit.table import copy_acts
from stepwell_broker.history.copying.trees import copy_owed
from stepwell_broker.history.restoring.holding import bring_back
from tests.broker.erasure.shop import *  # noqa: F403  (the agents)
from tests.broker.erasure.shop import A_LIFE, LIMITS, a_life, ended, marker
from tests.support import dumps
from tests.support.agents import call, plan
from tests.support.history import at_point
from tests.support.waiting import PATIENCE, wait_for

SETTINGS = LIMITS
POINTS = ["cancelled", "noted", "deleting", "deleted", "past sessions", "done"]


class Crash(Exception):
    pass


def crash():
    raise Crash


def traces(history, word):
    return dumps.places_with(word, dumps.of_redis(history.fleet) | dumps.of_database(history.url))


def move(history, *runs):
    """Unlike `history.move`, it leaves live runs alone."""
    for run in runs:
        history.retired(run)
    history.copy_now()
    for run in runs:
        history.make_due(run)
        wait_for(lambda run=run: not history.is_retained(run), "a tree to leave Redis")


def spent(history):
    sums = "SELECT sum(cost_micros), sum(runs) FROM stepwell_{}"
    [(cost, runs)] = history.query(sums.format("costs"))
    assert history.query(sums.format("daily_costs")) == [(cost, runs)]
    return cost or 0


def test_a_user_goes_from_every_store_and_all_else_stays(history):
    client, word, tenant, others = history.client, marker(), marker(), marker()
    user, before = f"{word}:*é", spent(history)
    theirs = a_life(history.fleet, client, word, user, tenant)
    namesakes = [
        ended(client.submit("personal", others, user_id=user + "2", session_id="s", tenant=tenant))
    ]
    move(history, *theirs.done[:3])
    bring_back(history.store, theirs.done[2].id)
    history.copy_now()
    copy_acts(history.store)
    cost = client.tenants.get(tenant).cost_micros
    assert {place.split()[0][:1] for place in traces(history, word)} in ({"r", "p"}, {"r", "/"})

    assert client.erase_user(user, actor="dpo") == Erasure()
    assert client.erase_user(user, tenant, actor="dpo") == Erasure(**A_LIFE)

    assert [one.id for one in client.runs.list(tenant=tenant)] == [namesakes[0].id]
    assert len([*client.sessions.messages("personal", "s", user + "2", tenant=tenant)]) == 2
    assert client.erase_user(user + "2", tenant, actor=user + "2").runs == 1
    assert traces(history, word) == []
    assert spent(history) - before == cost
    facts = [(one.action, one.actor, one.tool) for one in client.audit.list(tenant=tenant)]
    assert ("decision.approve", "staff", "refund") in facts and ("run.cancel", None, None) in facts
    assert facts[0] == ("user.erase", None, None) and ("user.erase", "dpo", None) in facts
    assert all(one.is_erased for one in client.audit.list("decision", tenant=tenant))
    assert client.erase_user(user, tenant, actor="dpo") == Erasure()
    again = client.submit("clerk", "go", idempotency_key=word, user_id=user, tenant=tenant)
    assert ended(again).id != theirs.done[0].id


def test_a_tenant_goes_with_its_name_through_a_crash_at_every_point(history):
    client, word, kept = history.client, marker(), marker()
    history.copy_now()
    before, tenant = spent(history), f"{word} ltd"
    client.tenants.set(tenant, max_running=5, budgets=[client.budgets.set("all", 10**6).name])
    theirs = a_life(history.fleet, client, word, "ana", tenant)
    ended(client.submit("clerk", word, tenant=tenant, user_id="bo"))
    ended(client.submit("clerk", word, tenant=tenant, session_id="shared"))
    other = ended(client.submit("clerk", kept, tenant=kept, user_id="ana", session_id="shared"))
    move(history, *theirs.done[:3], other)
    cost = client.tenants.get(tenant).cost_micros
    client.erase_user("bo", tenant, actor="dpo")

    for point in POINTS:
        with pytest.raises(Crash), at_point(f"erasure {point}", crash):
            client.tenants.erase(tenant, actor="dpo")
        with pytest.raises(StepwellError, match=r"CONFLICT.*being erased"):
            client.submit("clerk", word, tenant=tenant)
    erasure = client.tenants.erase(tenant, actor="dpo")

    assert erasure == Erasure(**A_LIFE | {"runs": 10, "sessions": 2})
    assert traces(history, word) == []
    assert spent(history) - before == cost + 10
    assert other.inspect().input == kept and client.tenants.get(kept).cost_micros == 10
    assert next(client.audit.list("decision.approve")).is_erased


@pytest.mark.parametrize(("copy", "point"), [(copy_owed, "history read"), (copy_acts, "acts read")])
def test_a_copy_in_flight_brings_nothing_back(history, copy, point):
    client, word = history.client, marker()
    history.copy_now()
    run = client.submit("clerk", plan(call("refund", note=word)), user_id=word)
    client.approvals.approve(history.fleet.approvals(run)[0].id, actor="staff")
    history.retired(ended(run))
    erasing, has_begun = [], threading.Event()

    def erase_meanwhile():
        with at_point("erasure cancelled", has_begun.set):
            erasing.append(pool.submit(client.erase_user, word, actor="dpo"))
            assert has_begun.wait(PATIENCE)
        # It gets as far as it can while the copier holds what it has read.
        with pytest.raises(TimeoutError):
            erasing[0].result(0.5)

    with ThreadPoolExecutor() as pool, at_point(point, erase_meanwhile):
        copy(history.store)
    assert erasing[0].result().runs == 1
    history.copy_now()
    assert traces(history, word) == []


def test_turns_and_summaries_go_from_a_shared_session_and_from_others_runs(history):
    client, word, bob, session = history.client, marker(), marker(), marker()

    def say(user, text, **options):
        return ended(client.submit("room", text, session_id=session, user_id=user, **options))

    mine = say(word, word, files=[File(f"file {word}".encode(), "mine.txt")])
    his = File(bob.encode(), "his.txt")
    turns = [say("bob", bob, files=[his]), *(say("bob", f"turn {n}") for n in range(5))]
    fork = ended(turns[0].fork("m1"))
    say(word, f"{word} again")
    move(history, fork, *turns[:4], mine)
    assert word in str([one.inspect().messages for one in turns]) and word in str(fork.inspect())

    with pytest.raises(Crash), at_point("erasure cut turns", crash):
        client.erase_user(word, actor="dpo")
    assert client.erase_user(word, actor="dpo") == Erasure(runs=2, turns=2, files=1)

    assert traces(history, word) == []
    said = [one.content for one in client.sessions.messages("room", session) if one.opens_turn]
    assert said == [bob, *(f"turn {n}" for n in range(5))]
    assert client.sessions.file("room", session, his.id).data == his.data
    assert [one.content for one in fork.inspect().messages][:3] == ["[Erased.]"] * 2 + [bob]
    ended(fork.fork("m1"))
    assert bob in str([one.summary for one in say("bob", "more").inspect().messages])


def test_a_process_that_can_t_reach_the_history_erases_nothing(history):
    word = marker()
    run = history.run("clerk", word, user_id=word)
    with pytest.raises(StepwellError, match=r"INVALID_CONFIG.*Add history_url"):
        history.fleet.client.erase_user(word, actor="dpo")
    assert run.inspect().input == word and ended(history.client.submit("clerk", "go", user_id=word))
