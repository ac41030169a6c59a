"""The commit script: what stops it, and each check and write that it carries out."""

from datetime import UTC, datetime

import pytest

from stepwell import StepwellError
from stepwell_broker.admission.money.accounts import AccountKey, Afford, Reserve, Settle
from stepwell_broker.admission.providers.permits import (
    BreakerAllows,
    CloseBreaker,
    CountFailure,
    PermitIsFree,
    TakePermit,
)
from stepwell_broker.admission.refusals import MustWait, OverBudget
from stepwell_broker.commit import writes as w
from stepwell_broker.commit.script import (
    NO_FENCE,
    Commit,
    Fence,
    Fenced,
    Repeated,
    Stale,
    TooManyDescendants,
    Written,
    write_run,
)
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.registry.counters import Count
from stepwell_broker.runs.records import Snapshot, decode_run
from stepwell_broker.sessions.turns import EndTurn
from stepwell_shared.records.waitlists import Account, Breaker, RateLimit
from tests.support.keyspace import (
    FAR,
    GONE,
    OTHER,
    RUN,
    THIRD,
    Now,
    Scores,
    enqueued,
    place_kept,
    record,
    state,
)

KEY, STEP, OTHER_STEP = f"run:{RUN}", f"{RUN}:m1", f"{OTHER}:m1"
NOTE = w.SetField("note", "written")


@pytest.fixture
def space(space):
    space.seed({KEY: {"v": FORMAT, "rev": 7, "state": state(), "seq": 5}})
    return space


def commit(space, *writes, checks=(), fence=NO_FENCE, revision=7, run=None):
    run = decode_run(run or state())
    return write_run(space.store, Commit(run, revision, revision + 1, fence, checks, writes))


def check_writes(space, writes, changes, checks=()):
    with space.changing(changes | {KEY: {"rev": "8"} | changes.get(KEY, {})}):
        written = commit(space, *writes, checks=checks)
    assert isinstance(written, Written)


def check_refusal(space, check, refusal, changes=None):
    with space.changing(changes):
        assert commit(space, NOTE, checks=[check]) == refusal


def test_a_commit_stores_the_state_and_raises_the_revision_and_the_format(space):
    space.seed({KEY: {"v": 1, "lease:m1": "token"}})
    new = state(user_id="u1")
    with space.changing({KEY: {"v": str(FORMAT), "rev": "8", "state": new, "note": "written"}}):
        commit(space, NOTE, fence=Fence("lease:m1", "token"), run=new)


def test_nothing_is_written_from_an_old_revision_or_under_a_lost_lease(space):
    space.seed({KEY: {"lease:m1": "successor", "last": "finished"}})
    with space.changing():
        assert commit(space, NOTE, revision=5) == Stale(Snapshot(7, decode_run(state())))
        assert commit(space, NOTE, fence=Fence("lease:m1", "thawed")) == Fenced()
        assert commit(space, NOTE, fence=Fence("lease:m1", "finished")) == Repeated()
        assert commit(space, NOTE, run=state(OTHER)) == Fenced()


def test_a_commit_that_is_sent_twice_is_written_once_and_known_for_our_own(space):
    commit(space, w.AppendMessage('"hi"'))
    with space.changing():
        assert isinstance(commit(space, w.AppendMessage('"hi"')), Written)


def test_a_newer_run_is_never_rewritten(space):
    space.seed({KEY: {"v": FORMAT + 1}})
    with space.changing(), pytest.raises(StepwellError, match="UNSUPPORTED_FORMAT"):
        commit(space, NOTE)


def test_fields_messages_entries_and_counters(space):
    space.seed({KEY: {"a": 1, "b": 2}, "tallies": {"ok run clerk ": 2, "ms run clerk ": 2**63 - 1}})
    writes = [
        w.DeleteFields(["a", "b"]),
        w.AppendMessage('"hi"'),
        w.AppendEntry(OTHER, "0-*", "e", "[]"),
        Count("run clerk ", {"ok": "1", "ms": "1"}),
        w.RetainUntil(str(FAR)),
    ]
    check_writes(
        space,
        writes,
        {
            KEY: {"a": GONE, "b": GONE},
            f"{KEY}:messages": ['"hi"'],
            f"run:{OTHER}:events": [("0-1", "[]")],
            "tallies": {"ok run clerk ": "3"},
            "retained": {RUN: FAR},
        },
    )


def test_a_run_keeps_its_place_when_it_changes_lists(space):
    space.seed({"runs:queued": Scores({RUN: 5}), "runs:queued:clerk": Scores({RUN: 5})})
    check_writes(
        space,
        [w.SetStatus("clerk", "queued", "running")],
        {
            KEY: {"status": "running"},
            **dict.fromkeys(["runs:queued", "runs:queued:clerk"], GONE),
            "runs:running": {RUN: 5},
            "runs:running:clerk": {RUN: 5},
        },
    )


def test_a_step_goes_to_its_lane_or_a_timer_or_a_waitlist(space):
    budget = space.key("budget:acme")
    space.seed({"budget:acme": {"v": 1, "limit": 100, "period": "all", "reserved": 90}})
    steps = {"m1": (0, "", "0"), "m2": (900, "", "0"), "m3": (0, budget, "40")}
    check_writes(
        space,
        [w.EnqueueStep(name, record(), *how) for name, how in steps.items()],
        {
            KEY: {f"step:{name}": record() for name in steps} | {"parked:m3": budget},
            **enqueued(STEP),
            "delayed": {f"{RUN}:m2": Now(900)},
            "budget:acme:waiting": {f"{RUN}:m3": 40},
            "waitlists": {budget: Now()},
        },
    )


def test_a_dropped_step_leaves_no_trace_wherever_it_was(space):
    places = ["leases", "lane:stepwell", "delayed", "gate:openai:waiting"]
    fields = {f"step:m{number}": record() for number in range(4)}
    fields |= {"lease:m0": "token", "resent:m2": 1, "parked:m3": space.key("gate:openai")}
    space.seed(
        {KEY: fields} | {place: Scores({f"{RUN}:m{n}": 1}) for n, place in enumerate(places)}
    )
    drops = [w.DropStep(f"m{number}") for number in range(4)]
    check_writes(space, drops, {KEY: dict.fromkeys(fields, GONE), **dict.fromkeys(places, GONE)})


@pytest.mark.parametrize(("format", "raised"), [(1, {"v": str(FORMAT)}), (FORMAT + 1, {})])
def test_a_signal_raises_its_run_s_format_never_lowers_it_and_revives_no_run(space, format, raised):
    space.seed({f"run:{OTHER}": {"v": format}, KEY: {"signal:old": "{}"}})
    space.seed({"timers": Scores({f"{RUN}:old": 1})})
    writes = [w.SendSignal(to, "cancel", "{}", str(FAR)) for to in (OTHER, THIRD)]
    check_writes(
        space,
        [*writes, w.CancelSignal("old")],
        {
            KEY: {"signal:old": GONE},
            f"run:{OTHER}": {"signal:cancel": "{}"} | raised,
            "timers": {f"{OTHER}:cancel": FAR, f"{RUN}:old": GONE},
        },
    )


def test_approvals_join_and_leave_the_pending_queue(space):
    indexes = [space.key("approvals"), space.key("approvals:agent:clerk")]
    space.seed({"sequence": 8, "approvals": Scores(old=3)})
    check_writes(
        space,
        [w.AddPending("new", indexes), w.RemovePending("old", indexes)],
        {
            "sequence": "9",
            "approvals": {"old": GONE, "new": 9},
            "approvals:agent:clerk": {"new": 9},
        },
    )


def test_an_approval_that_is_listed_again_gets_the_place_that_was_noted(space):
    indexes = [space.key("approvals")]
    space.seed({"sequence": 8, "approvals": Scores(old=3)})
    check_writes(
        space,
        [w.RemovePending("old", indexes, "place:t1_0"), w.AddPending("new", indexes, "place:t1_0")],
        {KEY: {"place:t1_0": "3"}, "approvals": {"old": GONE, "new": 3}},
    )


def test_a_field_is_moved_only_if_it_is_there(space):
    space.seed({KEY: {"a": "1", "b": "2"}})
    check_writes(
        space, [w.MoveField("a", "b"), w.MoveField("a", "b")], {KEY: {"a": GONE, "b": "1"}}
    )


def test_a_child_is_created_with_its_parent_s_headers_while_its_ancestors_have_room(space):
    space.seed({KEY: {"descendants": 1, "headers": "{}"}})
    check_refusal(space, w.RoomForChild([w.DescendantCap(RUN, 1)]), TooManyDescendants())
    caps = [w.DescendantCap(RUN, 2)]
    child = {"v": str(FORMAT), "rev": "0", "state": "S", "agent": "clerk", "status": "queued"}
    child |= {"seq": "1", "created": Now(), "input:": "I", "step:m1": record(), "headers": "{}"}
    create = w.CreateChild(OTHER, RUN, "clerk", "S", "I", record(), caps)
    changes = {
        KEY: {"descendants": "2"},
        f"{KEY}:tree": [OTHER],
        f"run:{OTHER}": child,
        "sequence": "1",
        "runs:queued": {OTHER: 1},
        "runs:queued:clerk": {OTHER: 1},
        **enqueued(OTHER_STEP),
    }
    check_writes(space, [create], changes, [w.RoomForChild(caps)])


def test_a_call_waits_for_reserved_money_and_is_refused_spent_money(space):
    space.seed({"budget:a%3Ab": {"v": 1, "limit": 100, "spent": 60, "reserved": 30}})
    budget, accounts = Account("budget", "a:b"), [AccountKey(space.key("budget:a%3Ab"))]
    check_refusal(space, Afford(40, accounts), MustWait(budget))
    check_refusal(space, Afford(41, accounts), OverBudget(budget, 100, 60))
    own = AccountKey(space.key(KEY), 0)
    check_refusal(space, Afford(1, [own, *accounts]), OverBudget(Account("run", RUN), 0, 0))
    check_writes(space, [], {}, [Afford(10, accounts)])


def test_a_reservation_counts_in_every_period_and_raises_the_budget_s_format(space):
    space.seed({"budget:acme": {"v": 1, "limit": 100}})
    accounts = [AccountKey(space.key(KEY), 50), AccountKey(space.key("budget:acme"))]
    commit(space, Reserve("m1", "10", accounts))
    after = space.read()
    amount, _, at = after[KEY]["hold:m1"].partition(":")
    today = datetime.fromtimestamp(int(at) / 1000, UTC)
    periods = ["", f":day{int(at) // 86_400_000}", f":month{today.year * 12 + today.month - 1}"]
    assert (amount, after[KEY]["reserved"]) == ("10", "10")
    reserved = {f"reserved{period}": "10" for period in periods}
    assert after["budget:acme"] == {"v": str(FORMAT), "limit": "100", **reserved}


def test_settling_counts_in_the_reservation_s_period_and_wakes_the_waiters_that_fit(space):
    held = {f"reserved{period}": 50 for period in ("", ":day0", f":month{1970 * 12}")}
    space.seed(
        {
            KEY: {"hold:m1": "50:0"},
            "budget:acme": {"v": FORMAT, "limit": 100, **held},
            "budget:acme:waiting": Scores({OTHER_STEP: 60, f"{THIRD}:m1": 61}),
            f"run:{OTHER}": {"step:m1": record()},
        }
    )
    check_writes(
        space,
        [Settle({"m1": "20"}, [AccountKey(space.key("budget:acme"))])],
        {
            KEY: {"hold:m1": GONE},
            "budget:acme": dict.fromkeys(held, GONE) | {"spent": "20"},
            "budget:acme:waiting": {OTHER_STEP: GONE},
            **place_kept("budget:acme", OTHER_STEP, 60),
            **enqueued(OTHER_STEP),
        },
    )


def test_a_permit_is_taken_only_if_one_is_left_for_each_waiter(space):
    limit = space.key("gate:openai")
    space.seed({"gate:openai:waiting": Scores({OTHER_STEP: 4})})
    refusal, noted = (
        MustWait(RateLimit("openai")),
        {"gate:openai": {"at_once": "1", "a_minute": "9"}},
    )
    check_refusal(space, PermitIsFree(STEP, limit, 1, 9), refusal, noted)
    changes = {
        "gate:openai": {"at_once": "2"},
        "gate:openai:slots": {"permit": Now(700)},
        "gate:openai:starts": {"permit": Now()},
    }
    take = TakePermit("permit", limit, 2, 9, 700)
    check_writes(space, [take], changes, [PermitIsFree(STEP, limit, 2, 9)])


def test_a_breaker_opens_at_its_count_and_then_refuses(space):
    name = "breaker:openai:a%3Ab"
    space.seed({name: {"failures": 2}})
    opened = {name: {"failures": "3", "open_until": Now(10**6)}}
    check_writes(space, [CountFailure(space.key(name), 3, 10**6)], opened)
    with space.changing():
        refusal = commit(space, checks=[BreakerAllows(STEP, space.key(name))], revision=8)
    assert refusal == MustWait(Breaker("openai", "a:b"))


def test_a_cooled_breaker_lets_one_step_try_and_an_answer_closes_it(space):
    name = "breaker:openai:big"
    space.seed({name: {"open_until": 1, "trial": OTHER_STEP}, "leases": Scores({OTHER_STEP: FAR})})
    refusal = MustWait(Breaker("openai", "big"))
    check_refusal(space, BreakerAllows(STEP, space.key(name)), refusal)
    trial = BreakerAllows(OTHER_STEP, space.key(name))
    check_writes(space, [CloseBreaker(space.key(name))], {name: GONE}, [trial])


def test_a_turn_s_end_adds_its_messages_and_starts_the_next_turn(space):
    name = "session:clerk::s1"
    space.seed(
        {
            name: {"v": 1},
            f"{name}:turns": [RUN, OTHER],
            f"{name}:messages": ["a"],
            f"{KEY}:messages": ["b", "c"],
            f"run:{OTHER}": {"step:m1": record()},
        }
    )
    check_writes(
        space,
        [EndTurn(space.key(name), space.key("sessions:clerk:"), True, 0)],
        {
            name: {"v": str(FORMAT), "updated": Now()},
            f"{name}:turns": [OTHER],
            f"{name}:messages": ["a", "b", "c"],
            **enqueued(OTHER_STEP),
        },
    )


def test_the_last_turn_s_end_starts_the_session_s_idle_time(space):
    name = "session:clerk::s1"
    session, index = space.key(name), space.key("sessions:clerk:")
    space.seed({name: {"v": FORMAT}, f"{name}:turns": [RUN], f"{name}:messages": ["a"]})
    changes = {f"{name}:turns": GONE, "idle-sessions": {f"{index} {session}": Now(10**6 + 1)}}
    check_writes(space, [EndTurn(session, index, False, 10**6)], changes)
    assert space.expires(name) and space.expires(f"{name}:messages")


def test_a_newer_budget_is_charged_but_keeps_its_format_and_the_fields_that_are_unknown(space):
    space.seed({KEY: {"hold:m1": "0:0"}, "budget:acme": {"v": FORMAT + 1, "spent:week7": 5}})
    spent = {f"spent{period}": "20" for period in ("", ":day0", f":month{1970 * 12}")}
    settle = Settle({"m1": "20"}, [AccountKey(space.key("budget:acme"))])
    check_writes(space, [settle], {KEY: {"hold:m1": GONE}, "budget:acme": spent})


def test_a_turn_ends_in_a_newer_session_which_is_not_taken_for_empty(space):
    name = "session:clerk::s1"
    space.seed({name: {"v": FORMAT + 1}, f"{name}:turns": [RUN]})
    end = EndTurn(space.key(name), space.key("sessions:clerk:"), False, 0)
    check_writes(space, [end], {f"{name}:turns": GONE})


def test_calls_that_are_settled_together_each_count_on_their_own_day(space):
    holds = {"hold:a": "1:5", "hold:b": "2:6", "hold:c": "4:86400000"}
    held = {"reserved": 7, "reserved:day0": 3, "reserved:day1": 4, f"reserved:month{1970 * 12}": 7}
    space.seed({KEY: holds, "budget:acme": {"v": FORMAT, **held}})
    settle = Settle({"a": "1", "b": "0", "c": "3"}, [AccountKey(space.key("budget:acme"))])
    budget = dict.fromkeys(held, GONE) | {"spent": "4"}
    check_writes(space, [settle], {KEY: dict.fromkeys(holds, GONE), "budget:acme": budget})


def test_a_dropped_file_goes_and_the_run_s_others_stay(space):
    space.seed({f"files:{RUN}": {"a": "b1:{}", "b": "b2:{}"}, "blob:b1": {"owners": 1}})
    check_writes(space, [w.DropFiles(["a", "c"])], {f"files:{RUN}": {"a": GONE}, "blob:b1": GONE})
