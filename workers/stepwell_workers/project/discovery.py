"""Finding the agents of a project, by importing every file under its `agents/` folder."""

import sys
import traceback
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from stepwell_shared.definitions.agents import Agent, is_agent_definition
from stepwell_shared.errors import StepwellError, invalid_config
from stepwell_shared.settings import AGENTS_FOLDER
from stepwell_workers.user_code import django


@dataclass(frozen=True)
class Discovery:
    agents: list[Agent[Any, Any]]
    warnings: list[str]


def discover(root: Path) -> Discovery:
    root = root.resolve()
    folder = root / AGENTS_FOLDER
    if not folder.is_dir():
        raise invalid_config(
            f"{AGENTS_FOLDER}/", f"{root} has no such folder. Make a project with `stepwell init`."
        )
    _open_package(folder)
    warnings = django.set_up()
    found: dict[str, tuple[Agent[Any, Any], Path]] = {}
    for file in sorted(path.relative_to(root) for path in folder.rglob("*.py")):
        if any(part.startswith(".") for part in file.parts):
            continue
        agents = list(filter(is_agent_definition, vars(_import(root, file)).values()))
        if not agents and not any(part.startswith("_") for part in file.parts):
            warnings.append(f"{file} defines no agent. If that is meant, start its name with _.")
        for agent in agents:
            first, home = found.setdefault(agent.name, (agent, file))
            if first is not agent:
                raise invalid_config(
                    f"agent {agent.name!r}", f"{home} and {file} each define one. Rename either."
                )
    return Discovery([agent for agent, _ in found.values()], warnings)


def _open_package(folder: Path) -> None:
    """Make the folder the package `agents`, ahead of any installed package of that name."""
    for name in [name for name in sys.modules if name.partition(".")[0] == AGENTS_FOLDER]:
        del sys.modules[name]
    if str(folder.parent) not in sys.path:
        sys.path.insert(0, str(folder.parent))
    invalidate_caches()
    if not (folder / "__init__.py").exists():
        spec = ModuleSpec(AGENTS_FOLDER, None)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[AGENTS_FOLDER] = module_from_spec(spec)


def _import(root: Path, file: Path) -> ModuleType:
    parts = file.parent.parts if file.stem == "__init__" else file.with_suffix("").parts
    if any("." in part for part in parts):
        raise invalid_config(str(file), "Python can't import a name with a dot in it. Rename it.")
    try:
        return import_module(".".join(parts))
    except (Exception, SystemExit) as error:
        raise invalid_config(_place(error, root, file), _problem(error)) from None


def _place(error: BaseException, root: Path, file: Path) -> str:
    """Return the deepest line of the project's own code that the error passed through."""
    lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        lines.append((error.filename, error.lineno))
    for name, line in reversed(lines):
        if Path(name).is_relative_to(root) and "site-packages" not in name:
            return f"{Path(name).relative_to(root)}, line {line}"
    return str(file)


def _problem(error: BaseException) -> str:
    if isinstance(error, StepwellError):
        return error.message
    what = error.msg if isinstance(error, SyntaxError) else str(error)
    missing = isinstance(error, ModuleNotFoundError)
    cure = "Install it where the worker runs." if missing else "Mend it, so that the file imports."
    return f"{type(error).__name__}: {what.rstrip('.')}. {cure}"
