"""The pending queue, and the decisions that take calls off it."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal, get_args

from pydantic import BaseModel

from stepwell.client.filters import check_filters
from stepwell.client.listings import Listing
from stepwell_broker.redis.indexes.pages import Page
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.runs.records import read_run
from stepwell_broker.submit.arguments import (
    check_agent_name,
    check_label,
    checked_labels,
    checked_tenant,
    checked_value,
)
from stepwell_broker.submit.attachments import without_files
from stepwell_broker.waits import approvals
from stepwell_broker.waits.pending import Wanted, list_pending
from stepwell_shared.definitions.limits import Bounds
from stepwell_shared.errors import invalid_input
from stepwell_shared.json_schemas import misfit
from stepwell_shared.records.approvals import PENDING_KINDS, Approval, ApprovalKind, Decision

Resolution = Literal["result", "retry", "end"]

MAX_REASON = 4000
MAX_GROUPS = 200
_TEXT = {"type": "string"}
_CURES = {
    "approval": "it is a call that has not run. Approve or reject it.",
    "doubt": "it is a call in doubt. Resolve it with a result, a retry or an end.",
    "question": "it is a question. Answer it, or reject it.",
}


class Approvals:
    """The first decision wins. Any other raises CONFLICT, which says who decided what."""

    def __init__(self, store: Store, catalogue: Catalogue) -> None:
        self._store = store
        self._catalogue = catalogue

    def list(
        self,
        run_id: str | None = None,
        agent: str | None = None,
        *,
        kind: ApprovalKind | None = None,
        user_id: str | None = None,
        search: str | None = None,
        tenant: str | None = None,
    ) -> Listing[Approval]:
        """What waits for a person, oldest first.

        Args:
            run_id: Only the calls of this run and its descendants.
            agent: Only the calls that this agent made, or that were made below a root run of its.
            kind: Only the calls that need "approval", those in "doubt", or each "question".
            user_id: Only the calls of this user's runs.
            search: Only the calls that have each of these words, in any case, in their tool, agent,
                user, tenant, tags, input, question or error. A word may also start their own or
                their run's id.
            tenant: Only the calls of this tenant's runs. None is those of all, and of none.
        """
        check_filters(run_id=run_id, user_id=user_id, search=search)
        if kind not in (None, *PENDING_KINDS):
            raise invalid_input("kind", 'give "approval", "doubt" or "question".')
        if agent is not None:
            check_agent_name(agent)
        wanted = Wanted(run_id, agent, kind, user_id, search, checked_tenant(tenant))
        return Listing(partial(self._page, wanted))

    def get(self, id: str) -> Approval:
        """Return a pending approval. Raise CONFLICT if it is decided, or NOT_FOUND."""
        approval, decision = approvals.get_approval(self._store.replicated(), id)
        if decision:
            raise approvals.already_decided(decision)
        return approval

    def approve(
        self,
        id: str,
        *,
        actor: str,
        input: Mapping[str, Any] | BaseModel | None = None,
        reason: str = "",
        groups: Iterable[str] = (),
        seen: str | None = None,
    ) -> Decision:
        """Let the call run, or vote for it if its tool's `Approvers` ask for more people.

        Args:
            actor: Who decides. It is recorded as given.
            input: Replaces all of the arguments, and drops the earlier votes. None keeps them.
            reason: For the record, in at most 4,000 characters. The model is not told it.
            groups: The groups that the actor is in.
            seen: The `fingerprint` of the request as it was read. If that has changed, CONFLICT.
        """
        given = _credentials(actor, reason, groups)
        approval = self._pending(id, "approval")
        edit = None if input is None else self._checked_edit(approval, input)
        return approvals.decide(self._store, id, "approve", actor, seen, input=edit, **given)

    def reject(
        self,
        id: str,
        *,
        actor: str,
        reason: str = "",
        groups: Iterable[str] = (),
        seen: str | None = None,
    ) -> Decision:
        """Refuse the call, or decline the question. The model is told, and goes on.

        Args:
            actor: Who decides. It is recorded as given.
            reason: What the model is told, in at most 4,000 characters.
            groups: The groups that the actor is in.
            seen: The `fingerprint` of the request as it was read. If that has changed, CONFLICT.
        """
        given = _credentials(actor, reason, groups)
        self._pending(id, "approval", "question")
        return approvals.decide(self._store, id, "reject", actor, seen, **given)

    def answer(self, id: str, *, actor: str, answer: Any, seen: str | None = None) -> Decision:
        """Answer a question. One that doesn't fit raises INVALID_INPUT, and the question stays.

        Args:
            actor: Who answers. It is recorded as given.
            answer: One of the question's options, a value of its `output` type, or else text.
            seen: The `fingerprint` of the request as it was read. If that has changed, CONFLICT.
        """
        check_label("actor", actor)
        question = self._pending(id, "question")
        with without_files("answer"):
            answer = checked_value("answer", answer, self._bounds(question).max_output_bytes)
        if question.options and answer not in question.options:
            problem: str | None = f"give one of {', '.join(map(repr, question.options))}."
        elif isinstance(answer, str) and not answer.strip() and question.answer_schema == _TEXT:
            problem = "it is empty."
        else:
            problem = misfit(question.answer_schema or {}, answer)
        if problem:
            raise invalid_input("answer", f"{problem} The question is still pending.")
        return approvals.decide(self._store, id, "answer", actor, seen, result=answer)

    def resolve(
        self,
        id: str,
        *,
        actor: str,
        action: Resolution,
        result: Any = None,
        groups: Iterable[str] = (),
        seen: str | None = None,
    ) -> Decision:
        """Settle a call in doubt.

        Args:
            actor: Who decides. It is recorded as given.
            action: "result" if the call took effect, "retry" to run it again, or "end" to end the
                run as `outcome_unknown`.
            result: What the model gets, with "result". None is a note that the call took effect.
            groups: The groups that the actor is in. The tool's `Approvers` bind a retry.
            seen: The `fingerprint` of the request as it was read. If that has changed, CONFLICT.
        """
        if action not in get_args(Resolution):
            raise invalid_input("action", 'give "result", "retry" or "end".')
        if result is not None and action != "result":
            raise invalid_input("result", 'it goes with the action "result".')
        given = _credentials(actor, "", groups)
        approval = self._pending(id, "doubt")
        with without_files("result"):
            result = checked_value("result", result, self._bounds(approval).max_output_bytes)
        return approvals.decide(self._store, id, action, actor, seen, result=result, **given)

    def _page(self, wanted: Wanted, cursor: str | None, limit: int) -> Page[Approval]:
        return self._store.read_replicated(
            lambda store: list_pending(store, wanted, cursor, limit),
            lambda page: page.items,
        )

    def _pending(self, id: str, *kinds: ApprovalKind) -> Approval:
        approval = self.get(id)
        if approval.kind not in kinds:
            raise invalid_input(f"approval {id}", _CURES[approval.kind])
        return approval

    def _bounds(self, approval: Approval) -> Bounds:
        rules = read_run(self._store, approval.run_id).rules
        return rules.bounds if rules else Bounds()

    def _checked_edit(self, approval: Approval, input: object) -> Any:
        place = f"input of tool {approval.tool!r}"
        with without_files(place):
            edit = checked_value(place, input, self._bounds(approval).max_input_bytes)
        if not isinstance(edit, dict):
            raise invalid_input(place, "give an object with all of the tool's fields.")
        agent = self._catalogue.find(approval.agent)
        for tool in agent.tools if agent else ():
            is_it = (tool.name, tool.version) == (approval.tool, approval.tool_version)
            if is_it and (problem := misfit(tool.input_schema, edit)):
                raise invalid_input(place, f"{problem} The approval is still pending.")
        return edit


def _credentials(actor: str, reason: str, groups: Iterable[str]) -> dict[str, Any]:
    check_label("actor", actor)
    if reason != "":
        check_label("reason", reason, MAX_REASON)
    return {"reason": reason, "groups": checked_labels("groups", groups, MAX_GROUPS)}
