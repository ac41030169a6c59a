"""Room for one waiter wakes one, however many wait. The test is the only worker."""

import pytest

from stepwell_broker.admission.money.budgets import set_budget
from stepwell_broker.commit.commits import commit
from stepwell_broker.dispatcher.steps.wake_waiters import wake_waiters
from stepwell_broker.leases.holder import Leases
from stepwell_broker.runs.records import first_records
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import Rules, RunSpec
from stepwell_shared.records.messages import Message
from stepwell_shared.settings import Provider
from tests.support.keyspace import FAR, Scores

WAITERS = 30
RATE_LIMIT, BUDGET, BREAKER = "gate:openai", "budget:acme", "breaker:openai:big"


class Line:
    """Runs whose first calls all need what `waitlist` has room for one of."""

    def __init__(self, space, raw, waitlist):
        self.space, self.raw, self.waitlist, self.claims = space, raw, waitlist, 0
        self._leases = Leases(space.store)
        at_once = 1 if waitlist == RATE_LIMIT else None
        self._provider = Provider(api="openai-chat", max_concurrency=at_once)
        set_budget(space.store, "acme", 10 if waitlist == BUDGET else 10**6, None)
        if waitlist == BREAKER:
            space.seed({BREAKER: {"open_until": 1}})
        for number in range(WAITERS + 1):
            run_id = f"run_{number:020}"
            state, record = first_records(RunSpec(run_id, "clerk", budgets=("acme",)))
            run = {"v": 1, "rev": 0, "seq": number, "state": state, "step:m1": record}
            space.seed({f"run:{run_id}": run, "lane:stepwell": Scores({f"{run_id}:m1": 1})})
        (self.holder,) = self.work()

    def ready(self):
        return self.space.ready()

    def claim(self, step_id):
        self.claims += 1
        while self.space.take():
            pass
        return self._leases.claim(step_id, self._leases.new_token(), "stepwell", 0)

    def work(self):
        """Have each ready step begin or wait, and return the leases of those that began."""
        began = []
        for lease in map(self.claim, self.ready()):
            lease.require_permit("openai", "big", self._provider)
            opening = [] if lease.run.has_input else [f.Opened(Rules()), f.InputAccepted("hi")]
            if refusal := lease.begin(*opening, f.ModelStarted("m1", "big", 10)):
                need = 10 if self.waitlist == BUDGET else 0
                lease.finish(*opening, f.Deferred("m1", 0, refusal.waitlist, need, waits_for="it"))
            else:
                began.append(lease)
        return began

    def answer(self, lease):
        """End a call at no cost. A breaker is not told, so it allows one more trial."""
        with lease.permit:
            pass
        lease.finish(f.ModelReplied("m1", f.Bill()), f.Answered(Message("assistant"), "ok"))
        self.sweep()

    def sweep(self):
        self.space.seed({"waitlists": Scores({self.space.key(self.waitlist): 1})})
        wake_waiters(self.space.store)

    def set_places(self, kept_until):
        woken = self.space.key(f"{self.waitlist}:woken")
        for step_id, place in self.raw.hgetall(woken).items():
            self.raw.hset(woken, step_id, b"%d:%s" % (kept_until, place.partition(b":")[2]))


@pytest.fixture(params=[RATE_LIMIT, BUDGET, BREAKER])
def line(request, space, redis_server):
    return Line(space, redis_server.raw, request.param)


def test_each_waiter_is_claimed_once_more_however_often_the_line_is_looked_at(line):
    holder, line.claims = line.holder, 0
    for _ in range(WAITERS):
        line.answer(holder)
        line.sweep()
        line.sweep()
        (holder,) = line.work()
    assert line.claims == WAITERS
    assert not [key for key in line.space.read() if key.endswith((":woken", ":waiting", ":line"))]


def test_a_woken_step_s_place_passes_on_if_it_is_cancelled(line):
    line.answer(line.holder)
    (woken,) = line.ready()
    commit(line.space.store, woken.partition(":")[0], f.Halt("CANCELLED", "stop"))
    (successor,) = line.ready()
    assert successor != woken


def test_a_place_is_kept_while_no_worker_is_free_but_not_for_a_step_that_dawdles(line):
    line.answer(line.holder)
    line.set_places(1)
    line.sweep()
    (woken,) = line.ready()
    line.claim(woken)
    line.set_places(FAR)
    line.sweep()
    assert line.ready() == []
    line.set_places(1)
    line.sweep()
    assert len(line.ready()) == 1
