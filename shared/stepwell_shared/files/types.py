"""Telling a file's type and measures from its bytes. The libraries are slow to import."""

import re
import threading
from contextlib import closing, suppress
from io import BytesIO

from stepwell_shared.records.files import FileInfo, MediaType

MAX_PIXELS = 64_000_000
MAX_PAGES = 1000

_IMAGES: dict[str | None, MediaType] = {
    "PNG": "image/png",
    "JPEG": "image/jpeg",
    "MPO": "image/jpeg",  # A phone's JPEG, with a second picture after the first.
    "WEBP": "image/webp",
    "GIF": "image/gif",
}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
# PDFium may be used by one thread at a time.
_pdfium = threading.Lock()


class BadFile(ValueError):
    pass


def examined(data: bytes, id: str, name: str | None) -> FileInfo:
    if not data:
        raise BadFile("it is empty. Send a file that has something in it.")
    if data.startswith(b"%PDF-"):
        pages, text_bytes = _pdf(data)
        return FileInfo(id, "application/pdf", len(data), name, pages=pages, text_bytes=text_bytes)
    if not _CONTROL.search(data):
        with suppress(UnicodeDecodeError):
            data.decode()
            return FileInfo(id, "text/plain", len(data), name)
    media_type, width, height = _image(data)
    return FileInfo(id, media_type, len(data), name, width, height)


def _image(data: bytes) -> tuple[MediaType, int, int]:
    from PIL import Image, UnidentifiedImageError

    too_large = BadFile(f"it has over {MAX_PIXELS:,} pixels. Scale it down.")
    try:
        with Image.open(BytesIO(data), formats=("PNG", "JPEG", "WEBP", "GIF")) as image:
            width, height = image.size
            if width * height <= MAX_PIXELS:
                # Only decoding shows that it is whole. A JPEG can be decoded small.
                image.draft(None, (1, 1))
                image.load()
                return _IMAGES[image.format], width, height
    except UnidentifiedImageError:
        raise BadFile(
            "it is not a whole PNG, JPEG, WebP, GIF, PDF or UTF-8 text. Convert it to one of those."
        ) from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except Exception:
        raise BadFile("it is a broken image. Save it again.") from None
    raise too_large


def _pdf(data: bytes) -> tuple[int, int]:
    import pypdfium2

    try:
        with _pdfium, closing(pypdfium2.PdfDocument(data)) as document:
            if (pages := len(document)) > MAX_PAGES:
                raise BadFile(f"it has {pages:,} pages, and the most is {MAX_PAGES:,}. Split it.")
            text_bytes = 0
            for index in range(pages):
                with closing(document[index]) as page, closing(page.get_textpage()) as text:
                    text_bytes += len(text.get_text_range().encode(errors="replace"))
    except pypdfium2.PdfiumError:
        pages = 0
    if not pages:
        raise BadFile("it is a broken PDF, or one with a password. Save it again, with none.")
    return pages, text_bytes
