"""When a worker keeps a run's next step, and what it then sends and reads."""

import pytest

from stepwell_broker.commit.commits import commit
from stepwell_broker.leases.committer import NotKept
from stepwell_broker.leases.holder import Leases
from stepwell_broker.leases.transcripts import MOST_BYTES, Transcript, TranscriptCache
from stepwell_broker.redis.unsent import send_unsent_commit, unsent
from stepwell_broker.runs.records import read_run
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import Call
from stepwell_shared.records.messages import Message, ToolCall
from stepwell_workers.steps.slots import Slot, Slots
from tests.support.desk import Desk, opening


class KeepingDesk(Desk):
    """Its worker has one slot, and counts its round trips."""

    def __init__(self, fleet, monkeypatch):
        super().__init__(fleet)
        self.slots = Slots(Leases(self.store))
        self.slots.queues, self.slots.count = ["stepwell"], 1
        self.slot, self.replies = Slot(self.slots), []
        send = self.store.connections.send

        def noted(*arguments):
            self.replies.append(send(*arguments))
            return self.replies[-1]

        monkeypatch.setattr(self.store.connections, "send", noted)

    def claim(self):
        lease = self.slot.claim(self.space.take(), "stepwell", 0)
        self.replies.clear()
        return lease

    def stored(self, lease):
        return read_run(self.store, lease.run.spec.id)


@pytest.fixture
def desk(new_fleet, monkeypatch):
    yield KeepingDesk(new_fleet(module=None), monkeypatch)
    unsent.send = None


def ask_for(lease, *calls):
    asked = tuple(ToolCall(call.tool, {"n": 1}, f"call_{at}") for at, call in enumerate(calls))
    batch = f.BatchVetted(Message("assistant", calls=asked), tuple(map(f.VettedCall, calls)))
    lease.finish(*opening(lease), f.ModelReplied(lease.name, f.Bill()), batch)
    return lease.next


def start(lease, retry_safety="harmless"):
    assert lease.begin(f.ToolStarted(lease.name, retry_safety, "1", 0)) is None


def is_kept(lease):
    try:
        send_unsent_commit()
    except NotKept:
        return False
    return lease.next is not None


def test_one_round_trip_finishes_a_step_claims_the_next_and_records_its_start(desk):
    desk.submit()
    tool = ask_for(desk.claim(), Call("add"))
    assert (desk.replies, tool.input()) == ([], {"n": 1})
    start(tool)
    assert len(desk.replies) == 1
    assert desk.stored(tool) == tool.run and tool.run.steps["t1_1"].started
    assert desk.space.read()["leases"].keys() == {tool.id}
    assert desk.space.ready() == []


def test_a_write_s_result_is_never_held_back(desk):
    desk.submit()
    start(tool := ask_for(desk.claim(), Call("pay")), "write")
    tool.finish(f.CallReturned(tool.name, "paid"))
    assert unsent.send is None and not tool.next.is_foreseen
    assert desk.stored(tool).steps.keys() == {"m2"}
    assert tool.next.transcript.messages[-1].content == "paid"


def test_any_other_command_sends_the_commit_first(desk):
    desk.submit()
    tool = ask_for(desk.claim(), Call("add"))
    assert desk.stored(tool).steps.keys() == {"t1_1"}
    assert not tool.is_foreseen


def test_a_foreseen_step_of_a_run_that_has_changed_does_not_start_and_the_reply_is_not_lost(desk):
    [run] = desk.submit()
    model = desk.claim()
    model.begin(*opening(model), f.ModelStarted("m1", "big", 0))
    commit(desk.store, run.id, f.Steered("steering_1", "No, wait."))
    with pytest.raises(NotKept):
        start(ask_for(model, Call("pay")), "write")
    stored = desk.stored(model)
    assert stored.iterations == 1 and not any(step.started for step in stored.steps.values())
    assert len(desk.space.ready()) == 1 and "leases" not in desk.space.read()
    assert run.status() == "running"


def test_a_commit_that_is_sent_twice_keeps_the_step_once(desk, monkeypatch):
    desk.submit()
    model, send = desk.claim(), desk.store.connections.send
    monkeypatch.setattr(desk.store.connections, "send", lambda *one: send(*one) and send(*one))
    start(tool := ask_for(model, Call("pay")), "write")
    tool.finish(f.CallReturned(tool.name, "paid"))
    assert [message.role for message in tool.next.transcript.messages] == [
        "user",
        "assistant",
        "tool",
    ]
    assert desk.stored(tool) == tool.next.run


def test_a_step_of_another_queue_is_let_go(desk):
    desk.submit()
    assert ask_for(desk.claim(), Call("render", queue="gpu")) is None
    assert len(desk.space.ready("gpu")) == 1


def test_of_calls_that_run_side_by_side_one_is_kept_and_the_others_are_for_any_worker(desk):
    [run] = desk.submit()
    kept = ask_for(desk.claim(), *[Call("read", side_by_side=True)] * 3)
    assert (kept.name, kept.is_foreseen) == ("t1_1", False)
    assert sorted(desk.space.ready()) == [f"{run.id}:t1_2", f"{run.id}:t1_3"]


@pytest.mark.parametrize(
    "other", [{"tenant": "globex"}, {"priority": "high"}, {"batch": "other"}], ids=str
)
@pytest.mark.parametrize(("slots", "kept"), [(2, False), (3, True)])
def test_it_is_let_go_if_others_might_wait_for_its_slot(desk, other, slots, kept):
    desk.submit()
    model, desk.slots.count = desk.claim(), slots
    desk.submit(2, **other)
    ask_for(model, Call("add"))
    assert is_kept(model) == kept
    assert len(desk.space.ready()) == (2 if kept else 3)


def test_it_goes_before_its_own_group_s_new_runs_and_after_those_under_way(desk):
    desk.submit(4)
    first, second = desk.claim(), desk.claim()
    ask_for(first, Call("add"))
    assert is_kept(first)
    desk.slots.queues = []
    start(first.next)
    first.next.finish(f.CallReturned("t1_1", "2"))
    desk.slots.queues = ["stepwell"]
    ask_for(second, Call("add"))
    assert not is_kept(second)


def test_it_is_let_go_if_the_worker_s_other_queue_waits(desk):
    desk.submit(2)
    first, second = desk.claim(), desk.claim()
    ask_for(first, Call("render", queue="gpu"))
    desk.slots.queues = ["stepwell", "gpu"]
    ask_for(second, Call("add"))
    assert not is_kept(second)


def test_a_transcript_is_read_again_only_after_a_commit_that_the_worker_did_not_make(desk):
    desk.submit()
    desk.slots.queues = []
    ask_for(desk.claim(), Call("add"))
    start(tool := desk.claim())
    tool.finish(f.CallReturned(tool.name, "x" * 50_000))
    desk.replies.clear()
    model = desk.slot.claim(desk.space.take(), "stepwell", 0)
    assert len(repr(desk.replies)) < 5000 < model.transcript.stored_bytes

    ask_for(model, Call("add"))
    start(elsewhere := Desk.claim(desk))
    elsewhere.finish(f.CallReturned(elsewhere.name, "from another worker"))
    messages = desk.claim().transcript.messages
    assert messages[:3] == model.transcript.messages
    assert [one.content for one in messages[3:]] == ["", "from another worker"]


def test_the_cache_of_transcripts_forgets_the_oldest_and_takes_none_that_is_too_large():
    cache, third = TranscriptCache(), Transcript(1, (), MOST_BYTES // 3)
    for name in "abac":
        cache.put(name, third)
    cache.put("d", Transcript(1, (), MOST_BYTES))
    assert [name for name in "abcd" if cache.get(name)] == ["a", "c"]
