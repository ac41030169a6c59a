"""Finding a project, and reading its settings."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_settings import SettingsError

from stepwell_shared.errors import StepwellError, invalid_config, suggest
from stepwell_shared.settings.project import NAMESPACE, PROJECT_FILE, Settings


def find_project() -> Path:
    """Return `STEPWELL_PROJECT`, else the nearest folder with a project file, else this one."""
    if named := os.environ.get("STEPWELL_PROJECT"):
        if not Path(named).is_dir():
            raise invalid_config("STEPWELL_PROJECT", f"{named} is not a folder.")
        return Path(named).resolve()
    here = Path.cwd()
    return next((path for path in (here, *here.parents) if (path / PROJECT_FILE).is_file()), here)


def load_settings(root: Path | None = None, *, namespace: str | None = None) -> Settings:
    root = root or find_project()
    file = root / PROJECT_FILE
    try:
        written = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.exists() else {}
        # Checked here because BaseSettings takes keys such as _env_file as orders.
        for key in written.keys() - Settings.model_fields:
            raise invalid_config(PROJECT_FILE, _unknown_key((key,)))
        settings = Settings(**written)
    except UnicodeDecodeError:
        raise invalid_config(PROJECT_FILE, "it is not UTF-8. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, OSError) as error:
        raise invalid_config(PROJECT_FILE, f"{error}.") from None
    except SettingsError as error:
        raise invalid_config("a STEPWELL_ variable", f"{error}. Write it as JSON.") from None
    except ValidationError as error:
        raise _first_problem(error) from None
    if namespace is not None:
        if not isinstance(namespace, str) or not re.fullmatch(NAMESPACE, namespace):
            raise invalid_config("namespace", "use up to 64 letters, digits and ._-")
        settings = settings.model_copy(update={"namespace": namespace})
    settings._root = root
    return settings


def _first_problem(error: ValidationError) -> StepwellError:
    # A mistyped key also shows as a missing one, and the typo is the better news.
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    path = tuple(map(str, problem["loc"]))
    variable = "STEPWELL_" + "__".join(path).upper()
    source = variable if os.environ.get(variable) else PROJECT_FILE
    if problem["type"] == "extra_forbidden":
        return invalid_config(source, _unknown_key(path))
    message = problem["msg"].removeprefix("Value error, ")
    ending = "" if message.endswith((".", "?")) else "."
    return invalid_config(source, f"{'.'.join(path)}: {message}{ending}")


def _unknown_key(path: tuple[str, ...]) -> str:
    table: Any = Settings
    for key in path[:-1]:
        known = getattr(table, "model_fields", None)
        table = known[key].annotation if known else get_args(table)[-1]
    return f"unknown key {'.'.join(path)!r}.{suggest(path[-1], table.model_fields)}"
