"""Which of a conversation's files a model is sent. It is told of each that is left out."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from stepwell_shared.definitions.models import ModelRequest
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.history import unanswered_as
from stepwell_shared.records.files import FileInfo
from stepwell_shared.records.messages import Message
from stepwell_workers.models.backends import Backend
from stepwell_workers.providers.attachments import NOT_TAKEN, input_files, label, left_out
from stepwell_workers.steps.work import Halted, Work

_NO_ROOM = "to make room for newer files"


def with_newest_files(work: Work, messages: Sequence[Message]) -> Sequence[Message]:
    """Write out text files, and keep the newest others. What the model has yet to see all stays."""
    if not any(message.files for message in messages):
        return messages
    limits, messages = work.store.settings.files, [*_once_a_turn(messages)]
    owned = work.files.find(file.id for message in messages for file in message.files)
    count, size, text = limits.max_per_message, limits.max_bytes, work.bounds.max_context_bytes
    is_new, is_unanswered = True, False
    for index, message in reversed([*enumerate(messages)]):
        if message.role == "assistant":
            # A cancel, such as an interrupt's, says nothing against a file.
            is_new, is_unanswered = False, unanswered_as(message) not in (None, "cancelled")
        notes, kept = [], []
        for file in (owned.get(one.id, one) for one in message.files):
            if file.id not in owned:
                notes.append(left_out(file, "since it is no longer kept"))
            elif is_unanswered:
                # It may be why its turn failed, and would then fail each later one.
                notes.append(left_out(file, "since its turn failed"))
            elif file.kind == "text" and file.size <= text:
                text -= file.size
                notes.append(f"{label(file)}\n{_read(work, file).decode()}\n[End of the file.]")
            elif file.kind == "text" and is_new:
                most = work.bounds.max_context_bytes
                problem = f"the text files are over {most:,} bytes."
                raise Halted("LIMIT_EXCEEDED", f"{problem} Raise Limits.max_context_bytes.")
            elif file.kind != "text" and (is_new or (count > 0 and file.size <= size)):
                count, size = count - 1, size - file.size
                kept.append(file)
            else:
                notes.append(left_out(file, _NO_ROOM))
        if message.files:
            messages[index] = _noted(message, notes, kept)
    return messages


def untaken_input(backend: Backend, messages: Sequence[Message]) -> Halted | None:
    """Return the refusal, if this turn's input has a file of a kind that the model doesn't take."""
    for file in input_files(messages):
        if file.kind not in backend.file_kinds:
            how = f"providers.{backend.alias}.file_kinds" if backend.provider else "capabilities"
            problem = f"model {backend.id!r} takes no {file.kind}, and the input has one."
            cure = f"Use a model that does, or if this one does, add {file.kind!r} to its {how}."
            return Halted("INVALID_INPUT", f"{problem} {cure}")
    return None


def with_bytes(work: Work, backend: Backend, request: ModelRequest) -> ModelRequest:
    """Read the files that the model takes. Without a result's file it can still go on."""
    if not any(message.files for message in request.messages):
        return request
    messages = []
    for message in request.messages:
        taken = [file for file in message.files if file.kind in backend.file_kinds]
        notes = [left_out(file, NOT_TAKEN) for file in message.files if file not in taken]
        messages.append(_noted(message, notes, taken) if notes else message)
    files = {file.id: file for message in messages for file in message.files}
    return replace(
        request, messages=messages, files={id: _read(work, file) for id, file in files.items()}
    )


def _once_a_turn(messages: Sequence[Message]) -> Iterator[Message]:
    """A result that only names a file again must not have it paid for twice."""
    seen: set[FileInfo] = set()
    for message in messages:
        seen = set() if message.opens_turn else seen
        fresh = tuple(file for file in message.files if file not in seen)
        seen.update(fresh)
        yield message if fresh == message.files else replace(message, files=fresh)


def _noted(message: Message, notes: Sequence[str], files: Sequence[FileInfo]) -> Message:
    content = "\n\n".join(filter(None, [message.content, *notes]))
    return replace(message, content=content, files=tuple(files))


def _read(work: Work, file: FileInfo) -> bytes:
    try:
        return work.files.read(file.id)
    except StepwellError as error:
        if error.code != "NOT_FOUND":
            raise
        problem = f"the bytes of file {file.id} are not in its store."
        cure = "Give all machines the same folder, and let nothing else delete from the store."
        raise Halted("NOT_FOUND", f"{problem} {cure}") from None
