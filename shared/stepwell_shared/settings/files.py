"""Where files are kept, and their limits: `[files]`."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from stepwell_shared.files.file import MAX_FILE_BYTES
from stepwell_shared.settings.tables import Table


class Files(Table):
    """The files that runs are given and make: `[files]`."""

    url: str | None = Field(default=None, min_length=1)
    """An s3://, gs:// or az:// URL, or a folder that all machines share. None is Redis."""
    max_bytes: Annotated[int, Field(gt=0, le=MAX_FILE_BYTES)] = 20 * 1024 * 1024
    """The largest file."""
    max_per_message: Annotated[int, Field(gt=0, le=1000)] = 20
    """The most files in one input or one result."""

    @field_validator("url")
    @classmethod
    def _is_a_store(cls, url: str | None) -> str | None:
        if url and "://" in url:
            parts = urlsplit(url)
            if parts.scheme not in ("s3", "gs", "az") or not parts.netloc:
                raise ValueError('give "s3://bucket/prefix", "gs://...", "az://..." or a folder')
            if "@" in parts.netloc or parts.query:
                raise ValueError("keep keys and options out of it, and set the cloud's variables")
        return url
