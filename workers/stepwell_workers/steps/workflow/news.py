"""What a workflow's step finds in the history that no step has read yet."""

from collections.abc import Sequence

from msgspec.structs import replace

from stepwell_broker.leases.lease import Lease
from stepwell_broker.runs.branches import FlowNews, open_branches, read_flow_news
from stepwell_broker.runs.records import decode_entry, read_kept
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.history import Entry
from stepwell_shared.machine.state import Spending, Workflow

# Few enough that one commit holds Redis for a few milliseconds.
BRANCHES_AT_ONCE = 100


def taken_in(lease: Lease, news: FlowNews, unread: Sequence[Entry]) -> f.FlowAdvanced:
    """Return the fact of a step that counts what is new, and gives its code nothing."""
    flow = lease.run.workflow or Workflow()
    return f.FlowAdvanced(
        lease.name,
        news.branches,
        flow.read + len(unread),
        flow.fed,
        spent=sum((entry.spent for entry in unread if entry.spent), Spending()),
        overran=any(entry.overran for entry in unread),
        has_written=any(entry.took_effect for entry in unread),
        wake_at=flow.wake_at,
        to_halt=news.not_ending,
    )


def halts_in(unread: Sequence[Entry]) -> list[f.Halt]:
    return [
        f.Halt(error.code, error.message, ending.spent_by)
        for entry in unread
        if (ending := entry.ending) and (error := ending.error)
    ]


def wind_down(lease: Lease) -> None:
    """Do the step of a workflow that is ending. Any worker may, since it needs none of the code."""
    store, run = lease.store, lease.run
    assert run.workflow
    news = read_flow_news(store, run.spec.id, run.workflow.read, BRANCHES_AT_ONCE)
    unread = [decode_entry(entry) for entry in news.entries]
    fact = taken_in(lease, news, unread)
    if not news.branches.open:
        fact = replace(fact, output=read_kept(store, run.spec.id, "result"))
    elif not news.not_ending:
        # A halted branch isn't counted as busy, though a write that it started goes on.
        halted = open_branches(store, run.spec.id, BRANCHES_AT_ONCE)
        busy = sum(branch.status == "running" for branch in halted)
        fact = replace(fact, branches=replace(news.branches, busy=busy))
    lease.finish(*halts_in(unread), fact)
