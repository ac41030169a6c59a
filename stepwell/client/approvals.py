"""The pending queue, and the decisions that take calls off it."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, get_args

from pydantic import BaseModel

from stepwell.client.listings import Listing
from stepwell.client.schemas import misfit
from stepwell_broker.redis.pages import Page
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.runs.records import read_run
from stepwell_broker.submit.requests import check_agent_name, check_label, checked_value
from stepwell_broker.waits import approvals
from stepwell_broker.waits.pending import Wanted, list_pending
from stepwell_shared.definitions.limits import Bounds
from stepwell_shared.errors import invalid_input
from stepwell_shared.records.approvals import Approval, ApprovalKind, Decision

Resolution = Literal["result", "retry", "end"]

MAX_REASON = 4000
_CURES = {
    "approval": "it is a call that has not run. Approve or reject it.",
    "doubt": "it is a call in doubt. Resolve it with a result, a retry or an end.",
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
    ) -> Listing[Approval]:
        """What waits for a person, oldest first.

        Args:
            run_id: Only the calls of this run and its descendants.
            agent: Only the calls that this agent made, or that were made below a root run of its.
            kind: Only the calls that need "approval", or only those in "doubt".
            user_id: Only the calls of this user's runs.
            search: Only the calls that have each of these words, in any case, in their tool, agent,
                user, input or error. A word may also be the start of their own or their run's id.
        """
        for name, label in (("run_id", run_id), ("user_id", user_id), ("search", search)):
            if label is not None:
                check_label(name, label)
        if kind not in (None, *get_args(ApprovalKind)):
            raise invalid_input("kind", 'give "approval" or "doubt".')
        if agent is not None:
            check_agent_name(agent)
        return Listing(partial(self._page, Wanted(run_id, agent, kind, user_id, search)))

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
        seen: str | None = None,
    ) -> Decision:
        """Let the call run.

        Args:
            actor: Who decides. It is recorded as given.
            input: Replaces the whole of the model's arguments. None keeps them.
            seen: The `fingerprint` of the request as it was read. If that has changed, CONFLICT.
        """
        approval = self._pending(id, "approval", actor)
        edit = None if input is None else self._checked_edit(approval, input)
        return approvals.decide(self._store, id, "approve", actor, seen, input=edit)

    def reject(self, id: str, *, actor: str, reason: str = "", seen: str | None = None) -> Decision:
        """Refuse the call. The model is told, and goes on.

        Args:
            actor: Who decides. It is recorded as given.
            reason: What the model is told, in at most 4,000 characters.
            seen: The `fingerprint` of the request as it was read. If that has changed, CONFLICT.
        """
        if reason != "":
            check_label("reason", reason, MAX_REASON)
        self._pending(id, "approval", actor)
        return approvals.decide(self._store, id, "reject", actor, seen, reason=reason)

    def resolve(
        self,
        id: str,
        *,
        actor: str,
        action: Resolution,
        result: Any = None,
        seen: str | None = None,
    ) -> Decision:
        """Settle a call in doubt.

        Args:
            actor: Who decides. It is recorded as given.
            action: "result" if the call took effect, "retry" to run it again, or "end" to end the
                run as `outcome_unknown`.
            result: What the model gets, with "result". None is a note that the call took effect.
            seen: The `fingerprint` of the request as it was read. If that has changed, CONFLICT.
        """
        if action not in ("result", "retry", "end"):
            raise invalid_input("action", 'give "result", "retry" or "end".')
        if result is not None and action != "result":
            raise invalid_input("result", 'it goes with the action "result".')
        approval = self._pending(id, "doubt", actor)
        result = checked_value("result", result, self._bounds(approval).max_output_bytes)
        return approvals.decide(self._store, id, action, actor, seen, result=result)

    def _page(self, wanted: Wanted, cursor: str | None, limit: int) -> Page[Approval]:
        return self._store.read_replicated(
            lambda store: list_pending(store, wanted, cursor, limit),
            lambda page: page.items,
        )

    def _pending(self, id: str, kind: str, actor: str) -> Approval:
        check_label("actor", actor)
        approval = self.get(id)
        if approval.kind != kind:
            raise invalid_input(f"approval {id}", _CURES[approval.kind])
        return approval

    def _bounds(self, approval: Approval) -> Bounds:
        rules = read_run(self._store, approval.run_id).rules
        return rules.bounds if rules else Bounds()

    def _checked_edit(self, approval: Approval, input: object) -> Any:
        place = f"input of tool {approval.tool!r}"
        edit = checked_value(place, input, self._bounds(approval).max_input_bytes)
        if not isinstance(edit, dict):
            raise invalid_input(place, "give an object with all of the tool's fields.")
        agent = self._catalogue.find(approval.agent)
        for tool in agent.tools if agent else ():
            is_it = (tool.name, tool.version) == (approval.tool, approval.tool_version)
            if is_it and (problem := misfit(tool.input_schema, edit)):
                raise invalid_input(place, f"{problem} The approval is still pending.")
        return edit
