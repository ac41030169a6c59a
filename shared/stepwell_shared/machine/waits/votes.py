"""A tool's `Approvers`: whose vote counts, and when there are enough."""

from collections.abc import Mapping

from stepwell_shared.errors import StepwellError
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import Call, Run, RunSpec
from stepwell_shared.records.approvals import ApprovalRule, Vote
from stepwell_shared.records.outcomes import moment

VOTING_ACTIONS = ("approve", "retry")


def refusal(run: Run, fact: f.Decided) -> StepwellError | None:
    """Say why the rule of a pending request doesn't let this actor do this."""
    call = run.calls[fact.step]
    if (rule := call.approvers) is None or call.tool_wait:
        return None
    objection = None
    if fact.action == "reject":
        objection = _outsider(rule, fact.actor, fact.groups)
    elif fact.action in VOTING_ACTIONS:
        objection = _objection(rule, run.spec, fact.actor, fact.groups, fact.input is not None)
    if objection:
        return StepwellError("PERMISSION_DENIED", f"approval {fact.approval_id}: {objection}")
    voters = [vote.actor for vote in call.votes.values()]
    if fact.action in VOTING_ACTIONS and fact.input is None and fact.actor in voters:
        problem = f"{fact.actor!r} has already voted for approval {fact.approval_id}."
        return StepwellError("CONFLICT", f"{problem} It needs {missing(call)} more, from others.")
    return None


def cast(draft: Draft, fact: f.Decided) -> int:
    """Count a vote, and return how many more the request waits for."""
    call = draft.run.calls[fact.step]
    if (rule := call.approvers) is None:
        return 0
    earlier = call.votes if fact.input is None else {}
    vote = Vote(fact.actor, moment(draft.now), fact.reason, fact.groups)
    call = keep(draft, fact.step, {**earlier, fact.request_id: vote})
    # Only a worker can find the rule for an edited input, and it lists the call again if need be.
    return 0 if fact.input is not None and rule.depends_on_input else missing(call)


def keep(draft: Draft, name: str, votes: Mapping[str, Vote]) -> Call:
    # Also beside the state, where a list of requests reads them.
    if votes:
        draft.do(e.Keep("votes", name, list(votes.values())))
    elif draft.run.calls[name].votes:
        draft.do(e.Discard("votes", name))
    return draft.set_call(name, votes=dict(votes))


def missing(call: Call) -> int:
    return max(0, call.approvers.count - len(call.votes)) if call.approvers else 0


def review(run: Run, name: str, rule: ApprovalRule) -> f.AskAgain | None:
    """Judge an approval, or a doubt's retry, by today's rule for the input that is about to run."""
    call, spec = run.calls[name], run.spec
    if call.edited and not call.uncertain:
        # An edit drops the votes before it, so the first is the editor's.
        editor = next(iter(call.votes.values()), Vote("", moment(0)))
        if objection := _objection(rule, spec, editor.actor, editor.groups, is_edit=True):
            problem = f"The edit is refused. For that input, {objection}"
            return f.AskAgain(name, problem, approvers=call.approvers)
    standing = tuple(
        request_id
        for request_id, vote in call.votes.items()
        if not _objection(rule, spec, vote.actor, vote.groups)
    )
    if len(standing) >= rule.count:
        return None
    return f.AskAgain(name, None, approvers=rule, standing_votes=standing, is_retry=call.uncertain)


def _objection(
    rule: ApprovalRule, spec: RunSpec, actor: str, groups: tuple[str, ...], is_edit: bool = False
) -> str | None:
    if not rule.allow_submitter and actor in (spec.user_id, spec.submitter):
        return f"{actor!r} submitted this run, so somebody else must approve."
    if is_edit and not rule.editable:
        return "the call can't be edited. Approve it as it is, or reject it."
    return _outsider(rule, actor, groups)


def _outsider(rule: ApprovalRule, actor: str, groups: tuple[str, ...]) -> str | None:
    if rule.group is None or rule.group in groups:
        return None
    return f"only the group {rule.group!r} may decide, and {actor!r} is not in it."
