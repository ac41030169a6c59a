"""Finding a project's agents, in the modules that its settings name or else under `agents/`."""

import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from stepwell_shared.definitions.agents import Agent, is_agent_definition
from stepwell_shared.errors import StepwellError, invalid_config
from stepwell_shared.settings import AGENTS_FOLDER, Settings, load_settings
from stepwell_workers.user_code import django

# Each agent, after the file or module that it was found in.
_Found = Iterator[tuple[str, Agent[Any, Any]]]


@dataclass(frozen=True)
class Discovery:
    agents: list[Agent[Any, Any]]
    warnings: list[str]


def discover(root: Path) -> Discovery:
    """Import the agents of the project in a folder."""
    return find_agents(load_settings(root))


def find_agents(settings: Settings) -> Discovery:
    root = settings.root.resolve()
    if not settings.has_agents:
        cure = "Make a project with `stepwell init`."
        if settings.file:
            cure = f'Make it, or name modules in {settings.file.name}: agents = ["orders.agents"]'
        raise invalid_config(f"{AGENTS_FOLDER}/", f"{root} has no such folder. {cure}")
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    invalidate_caches()
    if settings.agents is None:
        _open_package(root / AGENTS_FOLDER)
    _set_up_django(root)
    warnings: list[str] = []
    homes: dict[str, tuple[Agent[Any, Any], str]] = {}
    names = settings.agents
    for place, agent in _in_modules(root, names, warnings) if names else _in_folder(root, warnings):
        first, home = homes.setdefault(agent.name, (agent, place))
        if first is not agent:
            raise invalid_config(
                f"agent {agent.name!r}", f"{home} and {place} each define one. Rename either."
            )
    return Discovery([agent for agent, _ in homes.values()], warnings)


def _set_up_django(root: Path) -> None:
    try:
        django.set_up()
    except (Exception, SystemExit) as error:
        place = _place(error, root)
        if isinstance(error, StepwellError) and not place:
            raise
        problem = f"Django could not be set up. {_problem(error, 'Try `manage.py check`.')}"
        raise invalid_config(place or django.SETTINGS_VARIABLE, problem) from None


def _open_package(folder: Path) -> None:
    """Make the folder the package `agents`, ahead of any installed package of that name."""
    for name in [name for name in sys.modules if name.partition(".")[0] == AGENTS_FOLDER]:
        del sys.modules[name]
    if not (folder / "__init__.py").exists():
        spec = ModuleSpec(AGENTS_FOLDER, None)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[AGENTS_FOLDER] = module_from_spec(spec)


def _in_folder(root: Path, warnings: list[str]) -> _Found:
    for inner in _python_files(root / AGENTS_FOLDER):
        file = AGENTS_FOLDER / inner
        agents = _agents_of(_import(root, _module_name(AGENTS_FOLDER, inner), str(file)))
        if not agents and not any(part.startswith("_") for part in file.parts):
            warnings.append(f"{file} defines no agent. If that is meant, start its name with _.")
        yield from ((str(file), agent) for agent in agents)


def _in_modules(root: Path, names: tuple[str, ...], warnings: list[str]) -> _Found:
    for name in names:
        modules = {name: _import(root, name, name)}
        for folder in getattr(modules[name], "__path__", ()):
            for file in _python_files(Path(folder)):
                # Importing a program would run it.
                if file.stem != "__main__":
                    inner = _module_name(name, file)
                    modules[inner] = _import(root, inner, inner)
        found = [(home, agent) for home, module in modules.items() for agent in _agents_of(module)]
        if not found:
            warnings.append(f"{name} defines no agent. Take it out of the setting `agents`.")
        yield from found


def _python_files(folder: Path) -> list[Path]:
    files = sorted(path.relative_to(folder) for path in folder.rglob("*.py"))
    return [file for file in files if not any(part.startswith(".") for part in file.parts)]


def _module_name(package: str, file: Path) -> str:
    parts = file.parent.parts if file.stem == "__init__" else file.with_suffix("").parts
    if any("." in part for part in parts):
        place = str(Path(*package.split("."), file))
        raise invalid_config(place, "Python can't import a name with a dot in it. Rename it.")
    return ".".join((package, *parts))


def _agents_of(module: ModuleType) -> list[Agent[Any, Any]]:
    return list(filter(is_agent_definition, vars(module).values()))


def _import(root: Path, name: str, shown: str) -> ModuleType:
    try:
        return import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            problem = f"there is no module {error.name!r}, in {root} or installed."
            raise invalid_config("agents", f"{problem} Write the name as it is imported.") from None
        cure = django.cure_for(error) or "Mend it, so that the file imports."
        raise invalid_config(_place(error, root) or shown, _problem(error, cure)) from None


def _place(error: BaseException, root: Path) -> str | None:
    """Return the deepest line of the project's own code that the error passed through."""
    lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        lines.append((error.filename, error.lineno))
    for name, line in reversed(lines):
        if Path(name).is_relative_to(root) and "site-packages" not in name:
            return f"{Path(name).relative_to(root)}, line {line}"
    return None


def _problem(error: BaseException, cure: str) -> str:
    if isinstance(error, StepwellError):
        return error.message
    what = error.msg if isinstance(error, SyntaxError) else str(error)
    if isinstance(error, ModuleNotFoundError):
        cure = "Install it where the worker runs."
    return f"{type(error).__name__}: {what.rstrip('.')}. {cure}"
