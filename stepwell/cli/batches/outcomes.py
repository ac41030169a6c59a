"""Waiting for many runs, and printing or saving their outcomes in order."""

import json
import os
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from rich.progress import Progress

from stepwell.cli.connection import store_of
from stepwell.cli.display.progress import progress_bar, standing
from stepwell.cli.display.terminal import brief, err, note, out, show, show_json, status_text
from stepwell.cli.following import QUIET_SECONDS, outcome_record
from stepwell.cli.questions import how_to_decide
from stepwell.client.blocking import Client
from stepwell_broker.batches.totals import find_batch
from stepwell_broker.runs.lineage import successor_of
from stepwell_shared.errors import invalid_input
from stepwell_shared.records.outcomes import RESUMABLE_STATUSES, Outcome, Status

# Seconds between two looks at the batch, on a terminal and in a log.
BAR_SECONDS = 0.5
LOG_SECONDS = 10


def check_results_file(path: str | None, inputs: str | None = None) -> None:
    """Refuse it while nothing is queued. What it holds stays until there are outcomes to come."""
    if path is None:
        return
    if path == "-":
        raise invalid_input("--results", "give a file. For standard output, use --wait --json.")
    with suppress(OSError):
        if inputs and os.path.samefile(path, inputs):
            raise invalid_input("--results", "it is the file of inputs. Give another.")
    with _writing(path):
        open(path, "a").close()


class Outcomes:
    """A run that has been resumed counts as its last resume."""

    def __init__(
        self,
        client: Client,
        run_ids: Sequence[str],
        batch: str | None,
        when_quiet: Callable[[], list[str]],
        tenant: str | None,
    ) -> None:
        self._tenant = tenant
        self._client, self._store = client, store_of(client)
        self._run_ids, self._batch, self._when_quiet = run_ids, batch, when_quiet
        self._statuses: Counter[Status] = Counter()
        self._spent = 0
        self._told: set[str] = set()
        self._looked_at = time.monotonic()
        self._standing = ""

    def deliver(
        self, results: str | None, as_json: bool, places: Sequence[dict[str, Any]] = ()
    ) -> bool:
        """Save them in `results`, or else print them. Return whether all runs succeeded."""
        with progress_bar("Running") as bar:
            bar.add_task("", total=len(self._run_ids))
            if results is None:
                self._print(bar, as_json)
            else:
                self._save(bar, results, places or [{}] * len(self._run_ids))
        if self._batch and self._statuses.keys() & RESUMABLE_STATUSES:
            named = shlex.join([self._batch, *(("--tenant", self._tenant) if self._tenant else ())])
            note((f"To go on: stepwell batches resume {named}", "dim"))
        note(standing(self._statuses, self._spent))
        return self._statuses["succeeded"] == len(self._run_ids)

    def _print(self, bar: Progress, as_json: bool) -> None:
        ended = self._in_order(bar)
        if out.is_terminal:
            # Lines would be written over the bar, so they come after it.
            ended = iter(list(ended))
            bar.stop()
        for run_id, outcome in ended:
            show_json(outcome_record(run_id, outcome)) if as_json else _show(run_id, outcome)

    def _save(self, bar: Progress, path: str, places: Sequence[dict[str, Any]]) -> None:
        with _writing(path), open(path, "w", buffering=1) as file:
            for place, (run_id, outcome) in zip(places, self._in_order(bar), strict=True):
                record = msgspec.to_builtins(place | outcome_record(run_id, outcome))
                file.write(f"{json.dumps(record)}\n")

    def _in_order(self, bar: Progress) -> Iterator[tuple[str, Outcome[Any]]]:
        for run_id in self._run_ids:
            outcome = self._outcome_of(run_id, bar)
            while outcome.status in RESUMABLE_STATUSES and (
                successor := successor_of(self._store, run_id)
            ):
                run_id, outcome = successor, self._outcome_of(successor, bar)
            self._statuses[outcome.status] += 1
            self._spent += outcome.cost_micros
            self._show_progress(bar)
            yield run_id, outcome

    def _outcome_of(self, run_id: str, bar: Progress) -> Outcome[Any]:
        while True:
            with suppress(TimeoutError):
                return self._client.run(run_id).result(QUIET_SECONDS)
            self._show_progress(bar)
            pending = self._client.approvals.list(run_id).page().items
            asks = [
                f"{'A question' if one.question else one.tool} waits for a person: "
                + how_to_decide(one)
                for one in pending
            ]
            for line in (*self._when_quiet(), *asks):
                if line not in self._told:
                    self._told.add(line)
                    note((line, "yellow"))

    def _show_progress(self, bar: Progress) -> None:
        """The batch's counts go on moving while one slow run holds up the order."""
        task, ended = bar.tasks[0], self._statuses.total()
        pause = BAR_SECONDS if err.is_terminal else LOG_SECONDS
        if self._batch and time.monotonic() - self._looked_at > pause:
            self._looked_at = time.monotonic()
            if batch := find_batch(self._store, self._batch, self._tenant):
                ended = batch.ended if batch.total == len(self._run_ids) else ended
                before, self._standing = self._standing, standing(batch.counts, batch.cost_micros)
                if not err.is_terminal and self._standing != before:
                    note(self._standing)
        bar.update(task.id, completed=max(ended, task.completed), description=self._standing)


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise invalid_input("--results", f"can't write {path}: {error.strerror}.") from None


def _show(run_id: str, outcome: Outcome[Any]) -> None:
    error = outcome.error
    result = f"{error.code}: {error.message}" if error else outcome.output
    show(run_id, "  ", status_text(outcome.status), "  ", "" if result is None else brief(result))
