"""What each command takes from the project's `.env` into its environment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stepwell.cli.display.terminal import note
from stepwell_shared.errors import StepwellError
from stepwell_shared.settings import load_settings, read_env_file

FLOWER_LOGIN = "FLOWER_BASIC_AUTH"


@contextmanager
def env_file_for(command: str) -> Iterator[None]:
    added: list[str] = []
    # A command that needs the settings meets their mistake again, and reports it in its own way.
    with suppress(StepwellError):
        added = _export(command)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _export(command: str) -> list[str]:
    settings = load_settings()
    if not settings.is_project:
        return []
    env_file = read_env_file(settings.root)
    match command:
        # These have no use for the providers' keys. `load_settings` reads STEPWELL_* by itself.
        case "serve":
            return env_file.export(settings.server.secret_variables)
        case "flower":
            return env_file.export([FLOWER_LOGIN])
        # What the children of `dev` inherited would win over a later edit of the file.
        case "dispatcher" | "dev" | "init":
            return []
    # One has them among its findings, and the other in its log.
    if command not in ("doctor", "worker"):
        for warning in env_file.warnings:
            note((warning, "yellow"))
    return env_file.export()
