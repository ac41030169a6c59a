"""What a run's first step does before it calls the model: fix the rules, and vet the input."""

import secrets
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec

from stepwell_broker.runs.records import read_kept
from stepwell_shared.definitions.guards import is_built_in
from stepwell_shared.definitions.limits import WORKFLOW_DEFAULTS, Bounds, SetLimits, lowest
from stepwell_shared.files.file import no_such_file, noting_files, reference
from stepwell_shared.ids import file_ids_in
from stepwell_shared.machine.facts import FilesRefused, InputAccepted, Opened, SteeringVetted
from stepwell_shared.machine.history import Entry
from stepwell_shared.machine.state import Rules, RunSpec
from stepwell_shared.records.files import FileInfo
from stepwell_shared.records.messages import Message
from stepwell_shared.settings import Settings
from stepwell_shared.values import MAX_VALUE_BYTES, BadValue, as_text, size_of, to_json
from stepwell_workers.project.loading import LoadedAgent
from stepwell_workers.steps import files
from stepwell_workers.steps.model.window.history import check_storable
from stepwell_workers.steps.screening import guard, run_hook
from stepwell_workers.steps.work import Halted, Work
from stepwell_workers.telemetry import tracing


def rules_for(loaded: LoadedAgent, spec: RunSpec, settings: Settings, *more: SetLimits) -> Rules:
    agent = loaded.agent
    limits = lowest(loaded.info.limits, spec.limits, *more)
    return Rules(
        version=agent.version,
        bounds=Bounds(**(WORKFLOW_DEFAULTS | limits if agent.workflow else limits)),
        # Below the root, the default would undercut a higher cap that the root was given.
        caps_descendants=not spec.ancestors or "max_descendants" in limits,
        stop_when=agent.stop_when,
        output_retries=agent.output_retries,
        fails_on_tool_error=agent.on_tool_error == "fail",
        asks_on_doubt=agent.on_doubt == "ask",
        guards_results=bool(agent.output_guards),
        streams=agent.stream is not None,
        tells_of_approvals=agent.hooks.on_approval_requested is not None,
        tells_of_finish=agent.hooks.on_finish is not None or tracing.is_on(),
        retry_delay=settings.timing.retry_delay,
        retention=settings.retention,
        is_workflow=agent.workflow is not None,
        agent="" if agent.name == spec.agent else agent.name,
    )


def open_run(work: Work) -> Message:
    """Note the run's start, and return its first message."""
    work.note(Opened(work.rules))
    agent, shape, given = work.agent, work.submitted.agent.input, work.lease.input()
    _check_size(work, given)
    sent = [*work.spec.files, *file_ids_in(as_text(given))]
    try:
        with noting_files() as noted:
            value, _ = files.loaded(work, shape, given)
            value = guard(work, agent.input_guards, value, shape, "input")
            stored = shape.dump(value)
        files.keep_files(work, noted.values())
        stored, attached = _with_files(work, stored, noted.keys())
    except BadValue as problem:
        raise Halted("INVALID_INPUT", f"the input doesn't fit the agent: {problem}") from None
    except Halted as halted:
        if halted.code == "GUARD_BLOCKED":
            _drop_unused(work, sent, ())
        raise
    _check_size(work, stored)
    message = Message("user", as_text(stored), files=attached)
    check_storable(work, message)
    run_hook(work, "before_run", input=value)
    entry = message if attached else None
    if agent.workflow:
        seed = secrets.token_hex(16)
        entry = Entry("user", to_json(stored), files=attached, at=work.store.now(), seed=seed)
    work.note(InputAccepted(stored, stored != given, entry))
    _drop_unused(work, sent, [message])
    return entry or message


def take_steering(work: Work, opening: Sequence[Message]) -> list[Message]:
    """Note what the input guards make of the messages that came since the last call."""
    messages: list[Message] = []
    for id in work.lease.run.steering:
        given = read_kept(work.store, work.spec.id, "steering", id)
        try:
            _check_size(work, given)
            text = guard(work, work.agent.input_guards, given, files.TEXT, "input")
            text, attached = _screened(work, text, work.files_in(text))
            messages.append(Message("user", text, is_steering=True, files=attached))
            check_storable(work, messages[-1])
        except Halted as halted:
            if halted.code != "GUARD_UNAVAILABLE":
                work.note(SteeringVetted(id, None))
                _drop_unused(work, file_ids_in(given), [*opening, *messages])
            raise
        work.note(SteeringVetted(id, text, attached))
        _drop_unused(work, file_ids_in(given), [*opening, *messages])
    return messages


def _drop_unused(work: Work, sent: Iterable[str], new: Sequence[Message]) -> None:
    """Keep no file that the guards blocked or rewrote, unless some other message has it."""
    if not (work.agent.input_guards and (unused := set(sent))):
        return
    for message in (*work.lease.transcript.messages, *new):
        unused -= {*file_ids_in(message.content), *(file.id for file in message.files)}
    if unused:
        work.note(FilesRefused(tuple(sorted(unused))))


def _with_files(
    work: Work, stored: Any, fields: Collection[str]
) -> tuple[Any, tuple[FileInfo, ...]]:
    """Return the input and its files, once the guards have seen its text files."""
    if work.spec.files and work.agent.workflow:
        raise BadValue("a workflow takes no files=. Give it a parameter of the type File.")
    for file_id in set(work.spec.files) - work.files.find(work.spec.files).keys():
        raise BadValue(no_such_file(file_id).message)
    # Its producer's settings may have allowed more.
    if len(work.spec.files) > (most := work.store.settings.files.max_per_message):
        raise BadValue(f"it has over {most:,} files. Send fewer, or raise files.max_per_message.")
    attached = work.files_in(as_text(stored), work.spec.files)
    if not (attached and work.agent.input_guards):
        return stored, attached
    text, attached = _screened(work, to_json(stored), attached, fields)
    return msgspec.json.decode(text), attached


def _screened(
    work: Work, text: str, attached: tuple[FileInfo, ...], fields: Collection[str] = ()
) -> tuple[str, tuple[FileInfo, ...]]:
    """A user's own guard has had the files in `fields` with their input, and may take no text."""
    if not (attached and work.agent.input_guards):
        return text, attached
    passed = []
    for one in attached:
        guards = [g for g in work.agent.input_guards if one.id not in fields or is_built_in(g)]
        file = reference(one.id, work.files)
        passed.append(files.screened(work, file, guards, "input") if guards else file)
    try:
        files.keep_files(work, passed)
    except BadValue as problem:
        raise Halted("INVALID_INPUT", f"what a guard wrote can't be stored: {problem}") from None
    for before, after in zip(attached, passed, strict=True):
        text = text.replace(before.id, after.id)
    return text, tuple(file.info for file in passed)


def _check_size(work: Work, value: object) -> None:
    if size_of(value) > (most := work.bounds.max_input_bytes):
        cure = ", or raise Limits.max_input_bytes" if most < MAX_VALUE_BYTES else ""
        raise Halted("LIMIT_EXCEEDED", f"the input is over {most:,} bytes. Send less{cure}.")
