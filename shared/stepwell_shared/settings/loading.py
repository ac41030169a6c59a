"""Settings from their three sources: the environment, then `.env`, then the project's file."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import SecretStr, ValidationError
from pydantic_settings import EnvSettingsSource, SettingsError

from stepwell_shared.errors import StepwellError, invalid_config, suggest
from stepwell_shared.settings.env_file import ENV_FILE, EnvFile, read_env_file
from stepwell_shared.settings.project import Settings, check_history_url, check_namespace
from stepwell_shared.settings.project_file import (
    AGENTS_FOLDER,
    SettingsFile,
    find_project,
    read_settings_file,
)
from stepwell_shared.settings.toml_text import line_of

# In place of Pydantic's words, which are Python's.
_KINDS = dict.fromkeys(("tuple_type", "frozen_set_type"), 'give a list, such as ["a", "b"]')
_KINDS |= dict.fromkeys(("dict_type", "model_type", "dataclass_type"), "give a table of keys")


def load_settings(
    root: Path | None = None, *, namespace: str | None = None, history_url: str | None = None
) -> Settings:
    """Read a project's settings. This leaves the environment as it is."""
    root = root or find_project()
    file = read_settings_file(root)
    env_file = read_env_file(root) if file or (root / AGENTS_FOLDER).is_dir() else EnvFile()
    written = file.table if file else {}
    # Checked here because BaseSettings takes keys such as _env_file as orders.
    for key in sorted(written.keys() - Settings.model_fields):
        raise invalid_config(_source((key,), file, EnvFile()), _unknown_key((key,)))
    if file:
        _refuse_strays(file)
    try:
        settings = Settings(**_merged(written, _settings_in(env_file)))
    except SettingsError as error:
        raise invalid_config("a STEPWELL_ variable", f"{error}. Write it as JSON.") from None
    except ValidationError as error:
        raise _first_problem(error, file, env_file) from None
    if namespace is not None:
        _check_override("namespace", namespace, check_namespace)
        settings = settings.model_copy(update={"namespace": namespace})
    if history_url is not None:
        _check_override("history_url", history_url, check_history_url)
        settings = settings.model_copy(update={"history_url": SecretStr(history_url)})
    settings._root, settings._file_name = root, file.name if file else None
    return settings


def _check_override(name: str, value: object, check: Callable[[object], None]) -> None:
    try:
        check(value)
    except ValueError as problem:
        raise invalid_config(name, f"{problem}.") from None


def _refuse_strays(file: SettingsFile) -> None:
    """A `[limits]` that is pasted into pyproject.toml as it stands would limit nothing."""
    for key in sorted(Settings.model_fields.keys() & file.outside):
        raise invalid_config(
            f"{file.name}, line {line_of(file.text, (key,))}",
            f"{key} is outside [tool.stepwell], so it has no effect. Make it tool.stepwell.{key}.",
        )


def _settings_in(env_file: EnvFile) -> dict[str, Any]:
    source = EnvSettingsSource(Settings)
    source.env_vars = {name.lower(): value for name, value in env_file.variables.items() if value}
    return source()


def _merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        are_tables = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = _merged(under[key], value) if are_tables else value
    return merged


def _first_problem(
    error: ValidationError, file: SettingsFile | None, env_file: EnvFile
) -> StepwellError:
    # A mistyped key also shows as a missing one, and the typo is the better news.
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    path = tuple(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return invalid_config(_source(path, file, env_file), _unknown_key(path))
    message = _KINDS.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
    ending = "" if message.endswith((".", "?")) else "."
    # [limits] is checked whole, and its message begins with the key at fault.
    limit = re.match(r"(?:unknown key ')?([\w-]+)", message) if path == ("limits",) else None
    source = _source((*path, limit[1]) if limit else path, file, env_file)
    return invalid_config(source, f"{'.'.join(path)}: {message}{ending}")


def _source(path: tuple[str, ...], file: SettingsFile | None, env_file: EnvFile) -> str:
    for depth in range(len(path), 0, -1):
        variable = "STEPWELL_" + "__".join(path[:depth]).upper()
        if os.environ.get(variable):
            return variable
        if env_file.variables.get(variable):
            return f"{variable} in {ENV_FILE}"
    return file.place_of(path) if file else "a STEPWELL_ variable"


def _unknown_key(path: tuple[str, ...]) -> str:
    unknown = f"unknown key {'.'.join(path)!r}."
    table: Any = Settings
    for key in path[:-1]:
        known = getattr(table, "model_fields", None)
        table = known[key].annotation if known else get_args(table)[-1]
        if type(None) in get_args(table):
            table = get_args(table)[0]
    if path[-1] in Settings.model_fields:
        return f"{unknown} Move {path[-1]} up, out of this table."
    return unknown + suggest(path[-1], getattr(table, "model_fields", ()))
