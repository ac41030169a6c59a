"""What the narration shows of calls, which their events don't hold."""

from collections import Counter

from stepwell.cli.display.phrases import input_of
from stepwell.cli.display.terminal import brief
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import decode_entry, read_transcript
from stepwell_broker.waits.approvals import read_approvals


class Calls:
    """It reads each message once, since a workflow may have many thousands.

    A call is named by its id or, in a workflow, by its step.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: Counter[str] = Counter()
        self._inputs: dict[tuple[str, str], str] = {}
        self._edits: dict[tuple[str, str], str] = {}
        self._errors: dict[tuple[str, str], str] = {}

    def input(self, run_id: str, call: str) -> str:
        """Return the approver's edit, where there was one."""
        if (run_id, call) not in self._inputs:
            self._read_on(run_id)
        return self._edits.get((run_id, call)) or self._inputs.get((run_id, call), "")

    def error(self, run_id: str, call_id: str) -> str | None:
        self._read_on(run_id)
        return self._errors.get((run_id, call_id))

    def note_decisions(self, *approval_ids: str) -> None:
        for request, decision in read_approvals(self._store, approval_ids):
            if decision and decision.action == "approve":
                approved = request.input if decision.input is None else decision.input
                self._edits[request.run_id, request.call_id] = brief(approved, 60)

    def _read_on(self, run_id: str) -> None:
        for entry in map(decode_entry, read_transcript(self._store, run_id, self._read[run_id])):
            self._read[run_id] += 1
            for call in entry.calls:
                self._inputs[run_id, call.id] = brief(call.arguments, 60)
            if entry.issue:
                for step, call in zip(entry.issue.steps, entry.calls, strict=True):
                    self._inputs[run_id, step] = brief(input_of(call), 60)
            if entry.is_error:
                self._errors[run_id, entry.call_id] = brief(entry.content, 200)
