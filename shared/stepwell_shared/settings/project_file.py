"""Finding a project, and the file that has its settings."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell_shared.errors import StepwellError, invalid_config
from stepwell_shared.settings.toml_text import line_of, parse_toml

PROJECT_FILE = "stepwell.toml"
PYPROJECT_FILE = "pyproject.toml"
AGENTS_FOLDER = "agents"


@dataclass(frozen=True)
class SettingsFile:
    name: str
    text: str
    table: dict[str, Any]
    outside: tuple[str, ...] = ()
    """The top-level keys of a `pyproject.toml`, none of which is read."""

    def place_of(self, path: tuple[str, ...]) -> str:
        above = ("tool", "stepwell") if self.name == PYPROJECT_FILE else ()
        line = line_of(self.text, (*above, *path))
        return f"{self.name}, line {line}" if line else self.name


def find_project() -> Path:
    """Return `STEPWELL_PROJECT`, else the nearest folder that has settings, else this one."""
    if named := os.environ.get("STEPWELL_PROJECT"):
        if not Path(named).is_dir():
            raise invalid_config("STEPWELL_PROJECT", f"{named} is not a folder.")
        return Path(named).resolve()
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / PROJECT_FILE).is_file() or _read_pyproject(folder):
            return folder
    return here


def read_settings_file(root: Path) -> SettingsFile | None:
    in_pyproject = _read_pyproject(root)
    if not (root / PROJECT_FILE).exists():
        return in_pyproject
    if in_pyproject:
        raise invalid_config(
            str(root),
            f"both {PROJECT_FILE} and [tool.stepwell] in {PYPROJECT_FILE} have settings. "
            "Move them into one, and delete the other.",
        )
    text = _read(root / PROJECT_FILE)
    return SettingsFile(PROJECT_FILE, text, parse_toml(PROJECT_FILE, text))


def _read_pyproject(folder: Path) -> SettingsFile | None:
    file = folder / PYPROJECT_FILE
    try:
        saved = file.read_bytes()
    except OSError:
        return None
    if b"stepwell" not in saved:
        return None
    try:
        text = _read(file)
        whole = parse_toml(PYPROJECT_FILE, text)
    except StepwellError:
        # A broken file that has no settings of Stepwell's is another tool's to complain of.
        if re.search(rb"tool\W+stepwell", saved):
            raise
        return None
    if not isinstance(tools := whole.get("tool"), dict) or "stepwell" not in tools:
        return None
    found = SettingsFile(PYPROJECT_FILE, text, tools["stepwell"], tuple(whole))
    if not isinstance(found.table, dict):
        raise invalid_config(found.place_of(()), "write the settings under [tool.stepwell].")
    return found


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise invalid_config(file.name, "it is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise invalid_config(str(file), f"{error.strerror}. Make it a readable file.") from None
