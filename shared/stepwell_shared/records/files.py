"""What is known of a stored file. Messages hold this, and never the bytes."""

from typing import Literal

from msgspec import Struct

MediaType = Literal[
    "image/png", "image/jpeg", "image/webp", "image/gif", "application/pdf", "text/plain"
]


class FileInfo(Struct, frozen=True, omit_defaults=True):
    """A file, by reference."""

    id: str
    """What stands for it in JSON and in text. It means something only in its run or session."""
    media_type: MediaType
    """Its type, as its bytes show it."""
    size: int
    """Its length in bytes."""
    name: str | None = None
    """What its sender called it."""
    width: int = 0
    """An image's width in pixels."""
    height: int = 0
    """An image's height in pixels."""
    pages: int = 0
    """How many pages a PDF has."""
    text_bytes: int = 0
    """The length of the text on a PDF's pages."""

    @property
    def kind(self) -> Literal["images", "pdfs", "text"]:
        """Which of a model's capabilities it needs. Every model takes "text"."""
        return "images" if self.width else "pdfs" if self.pages else "text"
