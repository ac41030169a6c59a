"""Calls that wait for a person's leave to run: approvals, and calls in doubt."""

from typing import Literal

from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import OpenWait, Phase, Step, StepKind
from stepwell_shared.machine.waits import pending, votes
from stepwell_shared.records.outcomes import RunError

NOBODY_KNOWS = "Nobody knows whether this call took effect. Don't repeat it."


def ask(
    draft: Draft,
    name: str,
    kind: Literal["approval", "doubt"],
    error: str | None = None,
    again: bool = False,
) -> None:
    expires_at = draft.now + round(draft.rules.bounds.approval_timeout * 1000)
    wait = OpenWait(pending.next_id(draft, name), kind, expires_at)
    approvers = draft.run.calls[name].approvers
    pending.add(draft, name, kind, wait, again, error=error, approvers=approvers)


def ask_again(draft: Draft, fact: f.AskAgain) -> None:
    name, call = fact.step, draft.run.calls[fact.step]
    if call.phase == Phase.COLLECTING:
        draft.do(e.Discard("result", name))
        doubt(draft, name, fact.error or "its result was refused", again=True)
        return
    if fact.is_retry:
        votes.keep(draft, name, {one: call.votes[one] for one in fact.standing_votes})
        draft.set_call(name, approvers=fact.approvers)
        ask(draft, name, "doubt", "the rule for who may have it retried has changed", again=True)
        return
    # An edit that was made under format 1, with no `asked_at`, replaced the input for good.
    if call.edited and call.asked_at and not fact.standing_votes:
        draft.do(e.Move("unedited", "input", name))
        draft.set_call(name, edited=False)
    votes.keep(draft, name, {one: call.votes[one] for one in fact.standing_votes})
    version = fact.version or call.version
    draft.set_call(name, approved=False, version=version, approvers=fact.approvers)
    ask(draft, name, "approval", fact.error, again=call.edited)


def doubt(draft: Draft, name: str, why: str, again: bool = False) -> None:
    draft.set_call(name, uncertain=True)
    votes.keep(draft, name, {})
    if draft.rules.asks_on_doubt and draft.run.ending is None:
        ask(draft, name, "doubt", why, again)
    else:
        end_in_doubt(draft, name, why)


def end_in_doubt(draft: Draft, name: str, why: str) -> None:
    call = f"call {draft.run.spec.call_id(name)} to {draft.run.calls[name].tool!r}"
    problem = f"{call} may or may not have taken effect: {why[:2000].rstrip('.')}."
    draft.halt(RunError("OUTCOME_UNKNOWN", f"{problem} Check the system that it touches."))
    draft.fail_call(name, NOBODY_KNOWS)


def decide(draft: Draft, wait: OpenWait, fact: f.Decided) -> None:
    if votes.refusal(draft.run, fact):
        return
    if fact.input is not None:
        _edit(draft, fact)
    missing = votes.cast(draft, fact) if fact.action in votes.VOTING_ACTIONS else 0
    if not missing:
        _carry_out(draft, wait, fact)
    elif fact.input is None:
        pending.emit_up(draft, "approval.voted", id=wait.id, actor=fact.actor, missing=missing)
    else:
        # Under a new id, or whoever read the request before the edit could vote for it unseen.
        pending.remove(draft, wait, fact, missing)
        ask(draft, fact.step, "approval", again=True)


def expire(draft: Draft, name: str, wait: OpenWait) -> None:
    _carry_out(draft, wait, pending.by_the_engine(name, wait, "expire"))


def withdraw(draft: Draft, name: str, wait: OpenWait) -> None:
    pending.remove(draft, wait, pending.by_the_engine(name, wait, "withdraw"))


def _edit(draft: Draft, fact: f.Decided) -> None:
    name, call = fact.step, draft.run.calls[fact.step]
    if not (call.edited and call.asked_at):
        draft.do(e.Move("input", "unedited", name))
    draft.do(e.Keep("input", name, fact.input))
    draft.set_call(name, edited=True, asked_at=call.asked_at or draft.now)


def _carry_out(draft: Draft, wait: OpenWait, fact: f.Decided) -> None:
    name = fact.step
    pending.remove(draft, wait, fact)
    match fact.action:
        case "approve":
            draft.set_call(name, phase=Phase.PLANNED, approved=True)
        case "retry":
            draft.set_call(name, phase=Phase.PLANNED, tries=0)
        case "result":
            draft.do(e.Keep("result", name, fact.result))
            call = draft.set_call(name, phase=Phase.COLLECTING, uncertain=False)
            draft.enqueue(name, Step(StepKind.COLLECT, call.tool))
        case "end":
            end_in_doubt(draft, name, f"{fact.actor} ended the run")
        case "reject" if draft.run.calls[name].uncertain:
            end_in_doubt(draft, name, f"{fact.actor} rejected another try")
        case _ if draft.run.calls[name].uncertain:
            end_in_doubt(draft, name, "nobody resolved it in time")
        case "reject":
            reason = f" Reason: {fact.reason}" if fact.reason else ""
            _refuse(draft, name, "rejected", f"An approver rejected this call.{reason}")
        case _:
            _refuse(draft, name, "expired", "The approval expired, so this call did not run.")


def _refuse(draft: Draft, name: str, status: Literal["rejected", "expired"], content: str) -> None:
    draft.emit_call_end(name, status, f.Bill())
    draft.fail_call(name, content, status)
