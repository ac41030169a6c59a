"""`stepwell doctor`"""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, redirect_stdout

import click

from stepwell.cli.display.terminal import counted, labelled, show, show_json
from stepwell.cli.options import json_option
from stepwell.cli.project.checks.agents import examine_agents
from stepwell.cli.project.checks.erasures import examine_erasures
from stepwell.cli.project.checks.file_store import examine_file_store
from stepwell.cli.project.checks.findings import Finding
from stepwell.cli.project.checks.history import examine_history
from stepwell.cli.project.checks.master import examine_redis
from stepwell.cli.project.checks.workers import examine_workers
from stepwell_broker.redis.store import Store
from stepwell_shared.definitions.catalogue import AgentInfo
from stepwell_shared.errors import StepwellError
from stepwell_shared.settings import (
    ENV_FILE,
    Settings,
    load_settings,
    read_env_file,
)

_MARKS = {"ok": ("✓ ", "green"), "warning": ("! ", "yellow"), "problem": ("✗ ", "bold red")}
_INDENT = 11


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check Redis, files, workers, agents, keys and prices, with a cure for each finding.

    It sends an empty step through each queue, calls no model, and leaves nothing behind.
    A problem fails the command; a warning does not.
    """
    findings = list(_examine())
    levels = Counter(finding.level for finding in findings)
    if as_json:
        show_json(findings)
    else:
        for finding in findings:
            text = finding.message.replace("\n", "\n" + " " * _INDENT)
            show(_MARKS[finding.level], (finding.subject.ljust(_INDENT - 2), "bold"), text)
            if finding.cure:
                show(labelled(" " * _INDENT, finding.cure, "cyan"))
        problems, warnings = (counted(levels[one], one) for one in ("problem", "warning"))
        show(f"\n{problems}, {warnings}.")
    click.get_current_context().exit(bool(levels["problem"]))


def _examine() -> Iterator[Finding]:
    """One failed check never hides the others."""
    try:
        settings = load_settings()
    except StepwellError as error:
        yield Finding("problem", "project", error.message)
        return
    if settings.file:
        yield Finding("ok", "project", f"{settings.file} is valid.")
    if settings.is_project:
        yield from _env_file(settings)
    agents: list[AgentInfo] = []
    if settings.has_agents:
        with redirect_stdout(sys.stderr):
            findings = list(examine_agents(settings, agents))
        yield from findings
    else:
        yield Finding("ok", "agents", "There is no agents/ here, so no key or price was checked.")
    yield from examine_file_store(settings)
    try:
        with closing(Store(settings, retry_for=0)) as store:
            yield from examine_redis(store)
            yield from examine_history(store)
            yield from examine_erasures(store)
            yield from examine_workers(store, agents)
    except StepwellError as error:
        yield Finding("problem", "redis", error.message)


def _env_file(settings: Settings) -> Iterator[Finding]:
    env_file = read_env_file(settings.root)
    yield from (Finding("warning", "project", warning) for warning in env_file.warnings)
    if env_file.is_unreadable:
        yield Finding("ok", "project", f"{ENV_FILE} is skipped, since this user can't read it.")
