"""Submitting a file as a batch, so that a command which was cut short can be run again."""

import hashlib
import re
import secrets
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, nullcontext
from datetime import date
from pathlib import Path
from typing import Any

import msgspec

from stepwell.cli.display.progress import progress_bar
from stepwell.cli.display.terminal import brief, counted, note
from stepwell.cli.inputs import input_in, read_lines
from stepwell_broker.batches.totals import find_batch
from stepwell_broker.batches.unfinished import FileSubmit, begin_submit, end_submit
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.submit.arguments import check_label, checked_tenant
from stepwell_broker.submit.requests import submit_runs
from stepwell_shared.errors import StepwellError, invalid_input, suggest


class InputFile:
    """A file of inputs, read and checked. `lines` are by their number."""

    def __init__(
        self, store: Store, agent: str, path: str, key_field: str | None, options: dict[str, Any]
    ) -> None:
        self._store, self._catalogue = store, Catalogue(store)
        self._agent, self._path, self._options = agent, path, options
        self._name = "standard input" if path == "-" else path
        self._key_field, self._info = key_field, self._catalogue.find(agent)
        self.lines = self._read()
        self._digests = [*map(_digest, self.lines.values())]
        # Options such as limits are left out: to change one is no wish to have it all done twice.
        self._digest = _digest([agent, options["user_id"], self._digests])
        if (tenant := options["tenant"]) is not None:
            self._digest = _digest([checked_tenant(tenant), self._digest])
        self._added = 0
        self.plan = FileSubmit("", None)

    def submit(self) -> list[str]:
        """Queue the runs that are missing, and return those of all lines."""
        if (batch := self._options["batch"]) is not None:
            check_label("--batch", batch)
        wanted = FileSubmit(batch or self._new_name(), self._key_field)
        self.plan = self._begin(wanted, is_named=batch is not None)
        try:
            run_ids = self._queue()
        except StepwellError as error:
            # If Redis is away, nobody knows what was queued.
            is_known = error.code != "UNAVAILABLE"
            if is_known and not find_batch(self._store, self.plan.batch, self._options["tenant"]):
                self.finish()
            raise
        earlier = len(run_ids) - self._added
        said = f"Queued {counted(self._added, 'run')} of {self._agent}"
        said += f" in batch {brief(self.plan.batch, 512)}." if self._added else "."
        note(said + (f" {counted(earlier, 'line')} had a run already." if earlier else ""))
        return run_ids

    def finish(self) -> None:
        """From now on, the same file with no options gives new runs."""
        end_submit(self._store, self._digest)

    def places(self) -> list[dict[str, Any]]:
        """Return what ties each run's result to its line."""
        field = self.plan.key_field
        return [
            {"line": number} | ({} if field is None else {"key": value[field]})
            for number, value in self.lines.items()
        ]

    def _begin(self, wanted: FileSubmit, is_named: bool) -> FileSubmit:
        found = begin_submit(self._store, self._digest, wanted)
        if found == wanted:
            return found
        is_another_batch = is_named and wanted.batch != found.batch
        if is_another_batch or wanted.key_field not in (None, found.key_field):
            raise StepwellError(
                "CONFLICT",
                f"a submit of these inputs, as batch {found.batch!r}, has not come to its end. "
                "Finish it first: run that command again.",
            )
        note(f"Going on with batch {brief(found.batch, 512)}, whose submit did not end.")
        return found

    def _queue(self) -> list[str]:
        field = self.plan.key_field
        keys = [*(self._own_keys() if field is None else self._keys_in(field))]
        schema = self._info.input_schema if self._info else {}
        inputs = (
            (self._place(number), input_in(value, schema, field))
            for number, value in self.lines.items()
        )
        options: dict[str, Any] = self._options | {
            "batch": self.plan.batch,
            "idempotency_keys": keys,
        }
        with progress_bar("Queueing") as bar:
            task = bar.add_task("", total=len(keys))

            def on_added(count: int) -> None:
                self._added += count
                bar.advance(task, count)

            return submit_runs(
                self._store, self._catalogue, self._agent, inputs, on_added=on_added, **options
            )

    def _own_keys(self) -> Iterator[str]:
        """By content and not by place, so that a file with a line more adds only that line."""
        batch, seen = _digest(self.plan.batch), Counter[str]()
        for digest in self._digests:
            seen[digest] += 1
            yield f"file:{batch}:{digest}:{seen[digest]}"

    def _keys_in(self, field: str) -> Iterator[str]:
        first_lines: dict[str, int] = {}
        for number, value in self.lines.items():
            place = self._place(number)
            if not isinstance(value, dict):
                raise invalid_input(place, "--key-field needs a JSON object on each line.")
            if field not in value:
                cure = suggest(field, value) or " Give each line one."
                raise invalid_input(place, f"it has no field {field!r}.{cure}")
            if type(value[field]) not in (str, int):
                raise invalid_input(place, f"its key {field!r} must be text or a whole number.")
            check_label(f"{place}: {field}", key := str(value[field]))
            if key != key.strip():
                # It would pass for another key, and be run a second time.
                raise invalid_input(place, f"its key {key!r:.80} has spaces round it. Trim them.")
            if (first := first_lines.setdefault(key, number)) != number:
                raise invalid_input(place, f"line {first} has the key {key!r:.80} too. Keep one.")
            yield key

    def _new_name(self) -> str:
        stem = re.sub(r"[^\w.]+", "-", Path(self._path).stem).strip("-")[:60] or "stdin"
        return f"{stem}-{date.today():%Y%m%d}-{secrets.token_hex(4)}"

    def _place(self, number: int) -> str:
        return f"{self._name}, line {number}"

    def _read(self) -> dict[int, Any]:
        name, most = self._name, self._store.settings.max_queued_runs
        lines: dict[int, Any] = {}
        try:
            with (
                nullcontext(sys.stdin.buffer)
                if self._path == "-"
                else open(self._path, "rb") as file,
                closing(read_lines(file, name, self._info, self._key_field)) as checked,
                progress_bar("Checking") as bar,
            ):
                for number, value in bar.track(checked, description=""):
                    if len(lines) == most:
                        problem = f"{name}: it has more inputs than max_queued_runs, {most:,}."
                        raise StepwellError("LIMIT_EXCEEDED", f"{problem} Split it.")
                    lines[number] = value
        except OSError as error:
            raise invalid_input(name, f"{error.strerror}. Give a JSON Lines file.") from None
        if not lines:
            raise invalid_input(name, "it is empty. Write one JSON value on each line.")
        return lines


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]
