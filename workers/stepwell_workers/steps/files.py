"""The files in a step's values: new ones are stored, and any other must be the run's own."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

from stepwell_broker.files import uploads
from stepwell_broker.redis.connections import Outage
from stepwell_shared.definitions.guards import Guard
from stepwell_shared.errors import StepwellError
from stepwell_shared.files.file import File, has_bytes, no_such_file, noting_files
from stepwell_shared.values import BadValue, Shape
from stepwell_workers.steps.screening import guard
from stepwell_workers.steps.work import Halted, Work
from stepwell_workers.telemetry.secrets import scrub

log = logging.getLogger(__name__)

T = TypeVar("T")

TEXT: Shape[str] = Shape(str)


def loaded(work: Work, shape: Shape[T], stored: Any) -> tuple[T, list[File]]:
    """Return a value and the files in it. Raise BadValue if one is not the run's."""
    with noting_files() as noted:
        value = shape.load(stored)
    keep_files(work, noted.values())
    return value, list(noted.values())


def keep_files(work: Work, files: Collection[File]) -> None:
    """Store those that the run lacks. Raise BadValue, or UNAVAILABLE if the store is away."""
    if not files:
        return
    by_id = {file.id: file for file in files}
    owned = work.files.find(by_id)
    new = [file for file in by_id.values() if file.id not in owned]
    for file in new:
        if not has_bytes(file):
            raise BadValue(no_such_file(file.id).message)
    try:
        if new:
            uploads.add_files(work.store, work.spec.root_id, new)
    except StepwellError as error:
        if error.code == "UNAVAILABLE":
            raise
        raise BadValue(error.message) from None


def with_files_kept(work: Work, content: str, noted: Mapping[str, File]) -> str:
    """Store the files that a result names, and return it with the ids that they then have."""
    files, guards = [], work.agent.output_guards
    for file in (one for one in noted.values() if one.id in content):
        files.append(screened(work, file, guards, "output") if has_bytes(file) else file)
        content = content.replace(file.id, files[-1].id)
    try:
        # A workflow's results go to its code, and are no message to a model.
        if not work.rules.is_workflow:
            uploads.check_count(work.store.settings, len(files))
        keep_files(work, files)
    except Outage:
        raise
    except StepwellError as error:
        # The call is over, and must not be made again for this.
        if error.code == "UNAVAILABLE":
            log.error("A result's file could not be stored: %s", error.message)
            raise BadValue("its file could not be stored. See the worker's log.") from None
        raise BadValue(error.message) from None
    return content


def screened(
    work: Work, file: File, guards: Sequence[Guard], side: Literal["input", "output"]
) -> File:
    """Return a text file as the guards leave it, since a model reads it as any other text."""
    if file.info.kind != "text":
        return file
    text = file.data.decode()
    left = guard(work, guards, text, TEXT, side)
    left = scrub(left) if side == "output" else left
    try:
        return file if left == text else File(left.encode() or b"\n", file.name)
    except StepwellError as error:
        raise Halted("GUARD_UNAVAILABLE", f"a guard spoilt a text file: {error.message}") from None


def read_ahead(files: Iterable[File]) -> None:
    """Read a call's files before it starts, so that the store can't fail it half way."""
    try:
        for file in files:
            _ = file.info, file.data
    except StepwellError as error:
        if error.code != "NOT_FOUND":
            raise
        raise BadValue(error.message) from None
