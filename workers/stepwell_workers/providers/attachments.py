"""What the three APIs share of sending files, and the most tokens that a file can take."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from math import ceil

from msgspec.structs import replace

from stepwell_shared.definitions.models import Model, ModelError, ModelRequest
from stepwell_shared.records.files import FileInfo
from stepwell_shared.records.messages import Message
from stepwell_shared.values import to_json
from stepwell_workers.providers.api import family_of
from stepwell_workers.providers.parts import Json

NOT_TAKEN = "since this model doesn't take it"

_LABEL_TOKENS = 128
# Providers send each page of a PDF as an image beside its text. None draws it larger than this.
_PAGE_PIXELS = 2048
# Whatever the size: the cost of servers that scale every image up, or cut it into tiles.
_LEAST_IMAGE_TOKENS = 4096
_BLAMED = re.compile(r"image|vision|multimodal|\bpdf\b|\bdocument\b|\bfile\b|_file|file_data", re.I)
_NEVER_TAKEN = re.compile(r"(image|multimodal).{0,40}not supported|not support.{0,40}image", re.I)


def label(file: FileInfo) -> str:
    return f"[{_named(file)} follows. To pass it on, write its id.]"


def left_out(file: FileInfo, why: str) -> str:
    return f"[{_named(file)} is left out, {why}.]"


def _named(file: FileInfo) -> str:
    return f"File {file.id} ({to_json(file.name) + ', ' if file.name else ''}{file.media_type})"


def blocks(
    request: ModelRequest, message: Message, text: str, block: Callable[[FileInfo, str], Json]
) -> Iterator[Json]:
    """Yield each file after its label. `text` is the API's type for text; `block` takes base64."""
    for file in message.files:
        if (data := request.files.get(file.id)) is None:
            yield {"type": text, "text": left_out(file, NOT_TAKEN)}
        else:
            yield {"type": text, "text": label(file)}
            yield block(file, b64encode(data).decode())


def data_url(file: FileInfo, data: str) -> str:
    return f"data:{file.media_type};base64,{data}"


def pdf_fields(file: FileInfo, data: str) -> Json:
    """OpenAI judges by the name's ending too, and the label has the real name."""
    return {"filename": f"{file.id}.pdf", "file_data": data_url(file, data)}


def input_files(messages: Sequence[Message]) -> Sequence[FileInfo]:
    """Return the files that the user sent in the newest turn."""
    files: list[FileInfo] = []
    for message in reversed(messages):
        files += message.files if message.role == "user" else ()
        if message.opens_turn:
            break
    return files


def after_refusal(sent: ModelRequest, error: ModelError) -> ModelRequest | None:
    """Return the request with fewer files, if one is blamed. Raise if the input's are left."""
    is_unbilled = error.reason == "rejected" and not error.billed and not error.overflow
    # llama.cpp says it with HTTP 500.
    is_blamed = _BLAMED.search(error.message) if is_unbilled else _NEVER_TAKEN.search(error.message)
    if not (sent.files and is_blamed):
        return None
    needed = {
        one.id: sent.files[one.id] for one in input_files(sent.messages) if one.id in sent.files
    }
    if len(needed) < len(sent.files):
        return replace(sent, files=needed)
    problem = "it takes no such file as the input has, so send another or use a model that does"
    raise ModelError("rejected", f"{problem} ({error.message.rstrip('.')})", billed=False)


def most_file_tokens(model: Model, file: FileInfo) -> int:
    if file.pages:
        page = _most_image_tokens(model, _PAGE_PIXELS, _PAGE_PIXELS)
        return _LABEL_TOKENS + file.pages * page + file.text_bytes
    return _LABEL_TOKENS + _most_image_tokens(model, file.width, file.height)


def _most_image_tokens(model: Model, width: int, height: int) -> int:
    def patches(side: int) -> int:
        return ceil(width / side) * ceil(height / side)

    match family_of(model):
        case "claude":
            # It scales down to 4,784 patches. Earlier models count a twentieth more for each.
            return ceil(min(patches(28), 4784) * 1.1)
        case "gpt" if "4o-mini" in model.id:
            return 2833 + 8 * 5667
        case "gpt":
            return max(_LEAST_IMAGE_TOKENS, ceil(patches(32) * 1.25))
    # The finest patches in use, with a token for the end of each row.
    return max(_LEAST_IMAGE_TOKENS, patches(16) + ceil(height / 16))
