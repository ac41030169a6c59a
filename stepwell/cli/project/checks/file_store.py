"""Whether this machine may write, read and delete in the store that `files.url` names."""

import secrets
from collections.abc import Iterator

from stepwell.cli.project.checks.findings import Finding
from stepwell_broker.files import objects
from stepwell_shared.errors import StepwellError
from stepwell_shared.settings import Settings

_PROBE = b"Written by stepwell doctor. It may be deleted."


def examine_file_store(settings: Settings) -> Iterator[Finding]:
    if not (url := objects.configured_url(settings)):
        return
    name = f"doctor-{secrets.token_hex(8)}"
    try:
        objects.put_object(url, name, _PROBE)
        try:
            is_kept = objects.get_object(url, name) == _PROBE
        finally:
            objects.delete_object(url, name)
    except StepwellError as error:
        yield Finding("problem", "files", error.message)
        return
    if is_kept:
        yield Finding("ok", "files", f"A file was written to {url}, read and deleted.")
    else:
        yield Finding("problem", "files", f"{url} lost a file at once.", "Check files.url.")
