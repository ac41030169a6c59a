"""Staying with a run until it ends."""

import time
from collections.abc import Callable
from typing import Any

import click
from msgspec.structs import asdict

from stepwell.cli.connection import store_of
from stepwell.cli.display.calls import Calls
from stepwell.cli.display.narration import Narration
from stepwell.cli.display.phrases import cost, tokens
from stepwell.cli.display.terminal import (
    can_ask,
    is_one_screen,
    note,
    show_json,
    show_value,
    status_text,
)
from stepwell.cli.display.tree_events import TreeEvents
from stepwell.cli.questions import Prompt, Unanswered, approval_lines, how_to_decide
from stepwell.client.blocking import Client
from stepwell_broker.runs.lineage import successor_of
from stepwell_broker.runs.records import read_run
from stepwell_shared.errors import StepwellError
from stepwell_shared.records.approvals import Approval
from stepwell_shared.records.outcomes import RESUMABLE_STATUSES, Event, Outcome

# Children are looked at this often, while the run's own events wake the reader at once.
TICK = 0.2
QUIET_SECONDS = 2
_TITLES = {"approval": "Approval needed", "doubt": "A call is in doubt", "question": "A question"}


class Follower:
    """Tells a run's progress.

    `when_quiet` is called while nothing happens, and may return advice. With no terminal to ask
    on, `unattended` gets each approval, if it is given.
    """

    def __init__(
        self,
        client: Client,
        run_id: str,
        when_quiet: Callable[[], list[str]],
        *,
        after: int = 0,
        asks: bool = True,
        unattended: Callable[[Approval], object] | None = None,
    ) -> None:
        self.run_id = run_id
        self._client = client
        self._when_quiet = when_quiet
        self._asks = asks and can_ask()
        self._unattended = unattended
        self._events = TreeEvents(store_of(client), run_id, after)
        self._narration = Narration(calls := Calls(store_of(client)))
        if after:
            decisions = client.run(run_id).inspect(children=False).decisions
            calls.note_decisions(*(one.approval_id for one in decisions))
        self._spec = read_run(store_of(client), run_id).spec
        self._unasked: list[str] = []
        self._undecided: set[str] = set()
        self._advice: list[str] = []

    def follow(self, timeout: float | None = None) -> Outcome[Any]:
        began = heard = time.monotonic()

        def has_time() -> bool:
            return timeout is None or time.monotonic() - began < timeout

        if earlier := self._spec.resumes:
            note((f"Going on from {earlier.run_id}. Its finished calls stand.", "dim"))
        elif fork := self._spec.forks:
            note((f"A fork of {fork.run_id} at {fork.step}. Each write needs approval.", "dim"))
        try:
            while True:
                if self._tell_news():
                    heard = time.monotonic()
                if self._events.outcome:
                    return self._events.outcome
                if not has_time():
                    # Whoever picks the run up must be told what it waits for.
                    for approval_id in self._unasked:
                        self._put(approval_id, has_time)
                    raise StepwellError(
                        "TIMEOUT",
                        f"run {self.run_id} has not ended in {timeout:g} s, and is not cancelled. "
                        f"Follow it with `stepwell runs watch {self.run_id}`.",
                    )
                if self._unasked:
                    self._put(self._unasked.pop(0), has_time)
                    continue
                if is_quiet := time.monotonic() - heard > QUIET_SECONDS:
                    self._advise()
                    heard = time.monotonic()
                awaited = "waiting for a person" if self._undecided else "waiting for its next step"
                self._narration.show_waiting(awaited, is_quiet)
        finally:
            self._narration.pause()

    def show_answer(self, outcome: Outcome[Any]) -> None:
        is_shown = is_one_screen() and self._narration.streamed == outcome.output
        if outcome.status == "succeeded" and not is_shown:
            show_value(outcome.output)
        if outcome.error:
            note((f"{outcome.error.code}: ", "bold red"), outcome.error.message)

    def conclude(self, outcome: Outcome[Any], as_json: bool) -> None:
        """Print the outcome, and fail the command unless the run succeeded."""
        if as_json:
            show_json(outcome_record(self.run_id, outcome))
        else:
            self.show_answer(outcome)
        self._say_what_next(outcome)
        spent = cost(outcome.cost_micros, bool(outcome.unconfirmed_micros))
        figures = filter(None, (tokens(outcome.usage), spent, self.run_id))
        note(status_text(outcome.status), (f" · {' · '.join(figures)}", "dim"))
        if outcome.status != "succeeded":
            click.get_current_context().exit(1)

    def _say_what_next(self, outcome: Outcome[Any]) -> None:
        store = store_of(self._client)
        if outcome.status not in RESUMABLE_STATUSES or self._spec.ancestors:
            return
        if outcome.error and outcome.error.code == "WORKFLOW_FAILED":
            note((f"Its traceback: stepwell runs show {self.run_id}", "dim"))
        if successor := successor_of(store, self.run_id):
            note((f"It was resumed: stepwell runs watch {successor}", "dim"))
        elif read_run(store, self.run_id).has_input:
            note((f"To go on: stepwell runs resume {self.run_id} --wait", "dim"))

    def _tell_news(self) -> bool:
        is_news = False
        for source, event in self._events.read(0 if self._unasked else TICK):
            is_news = True
            self._narration.tell(source.run_id, source.depth, event)
            self._act_on(event)
        return is_news

    def _act_on(self, event: Event) -> None:
        if event.type == "approval.requested":
            self._unasked.append(event.data["id"])
            self._undecided.add(event.data["id"])
        elif event.type == "approval.resolved":
            self._undecided.discard(event.data["id"])

    def _put(self, approval_id: str, has_time: Callable[[], bool]) -> None:
        try:
            approval = self._client.approvals.get(approval_id)
        except StepwellError as error:
            if error.code == "CONFLICT":
                return
            raise
        self._narration.pause()
        note(("? ", "yellow"), (_TITLES[approval.kind], "bold"))
        for line in approval_lines(approval):
            note(line)
        if self._asks:
            try:
                if Prompt(self._client.approvals, approval, has_time).ask():
                    return
            except Unanswered:
                self._asks = False
        if self._unattended:
            self._unattended(approval)
        else:
            note("  To decide: ", (how_to_decide(approval), "bold"))

    def _advise(self) -> None:
        advice = self._when_quiet()
        for line in advice:
            if line not in self._advice:
                self._narration.line(0, (line, "yellow"))
        self._advice = advice


def outcome_record(run_id: str, outcome: Outcome[Any]) -> dict[str, Any]:
    return {"id": run_id, **asdict(outcome)}
