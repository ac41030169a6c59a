"""Blobs in an object store or a folder. A blob's record has the URL, so the setting may change."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache
from typing import Any

from stepwell_shared.errors import StepwellError, invalid_config
from stepwell_shared.settings import Settings


def configured_url(settings: Settings) -> str:
    """Return where new blobs go, or "" for Redis."""
    if not (url := settings.files.url):
        return ""
    if "://" not in url:
        url = os.path.abspath(settings.root / os.path.expanduser(url))
    return f"{url.rstrip('/')}/{settings.namespace}"


def put_object(url: str, blob: str, data: bytes) -> None:
    with _explained(url):
        # In one request: the parts of an upload that was cut short would stay, unseen.
        _open(url, os.getpid()).put(blob, data, use_multipart=False)


def get_object(url: str, blob: str) -> bytes | None:
    with _explained(url), suppress(FileNotFoundError):
        return bytes(_open(url, os.getpid()).get(blob).bytes())
    return None


def delete_object(url: str, blob: str) -> None:
    with _explained(url), suppress(FileNotFoundError):
        _open(url, os.getpid()).delete(blob)


@lru_cache(maxsize=16)
def _open(url: str, pid: int) -> Any:
    """A forked process must not use its parent's connections."""
    try:
        from obstore.store import LocalStore, from_url
    except ModuleNotFoundError:
        problem = "it needs obstore. Install Stepwell with the extra `files`."
        raise invalid_config("files.url", problem) from None
    if "://" not in url:
        return LocalStore(url, mkdir=True)
    return from_url(url, retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=30)})


@contextmanager
def _explained(url: str) -> Iterator[None]:
    try:
        yield
    except StepwellError:
        raise
    except Exception as error:
        # A server's reply, which comes after the status, may quote a key's id or a signature.
        said = str(error).partition("\n")[0].partition("<")[0][:400].rstrip(".: ")
        cure = "Check files.url, and that this machine may read, write and delete there."
        raise StepwellError("UNAVAILABLE", f"the file store {url} failed: {said}. {cure}") from None
