"""The `.env` file beside a project's settings. The real environment wins over it."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path

from dotenv.main import resolve_variables
from dotenv.parser import parse_stream

from stepwell_shared.errors import invalid_config

ENV_FILE = ".env"
_OWN_LINE = re.compile(r"(export\s+|set\s+)?STEPWELL_", re.IGNORECASE)


@dataclass(frozen=True)
class EnvFile:
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    """Those that the real environment lacked when the file was read."""
    warnings: tuple[str, ...] = ()
    is_unreadable: bool = False

    def export(self, names: Iterable[str | None] | None = None) -> list[str]:
        """Put these variables, or all, in this process's environment. Return those it put."""
        chosen = self.variables if names is None else set(names)
        added = [name for name in self.variables if name in chosen and name not in os.environ]
        os.environ.update({name: self.variables[name] for name in added})
        return added


def read_env_file(root: Path) -> EnvFile:
    """The file may be an application's too, so only a broken setting of Stepwell's is an error."""
    file = root / ENV_FILE
    try:
        # It is a usual name for a virtual environment too.
        if not file.is_file():
            return EnvFile()
        text = file.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError:
        return EnvFile(is_unreadable=True)
    if "\0" in text:
        return EnvFile(warnings=(f"{ENV_FILE} is skipped: it is not UTF-8. Save it as UTF-8.",))
    pairs, warnings = [], []
    for name, value, (written, first_line), is_broken in parse_stream(StringIO(text)):
        if name and value is not None:
            pairs.append((name, value))
        elif is_broken or name:
            line = written.lstrip()
            number = first_line + written.removesuffix(line).count("\n")
            place, cure = f"{ENV_FILE}, line {number}", "Write NAME=value, and close any quote."
            if is_broken and _OWN_LINE.match(line):
                raise invalid_config(place, f"it can't be read. {cure}")
            warnings.append(f"{place} is skipped: it can't be read. {cure}")
    variables = {
        name: value or ""
        for name, value in resolve_variables(pairs, override=False).items()
        # The project has been found by now.
        if name not in os.environ and name != "STEPWELL_PROJECT" and "=" not in name
    }
    return EnvFile(variables, tuple(warnings))
