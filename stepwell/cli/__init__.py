"""The `stepwell` command. A command's module is imported only to run it, so `--help` is quick."""

import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Any

import click

from stepwell_shared.errors import StepwellError, suggest

INTERRUPTED = 130

# Section, then command: the module that defines it, and its line in the help.
SECTIONS = {
    "Get started": {
        "init": ("project.init", "Create a project with one agent."),
        "demo": ("project.demo", "Watch a run outlive its worker. Needs no key."),
        "run": ("commands.run", "Run an agent, and follow it to its answer."),
        "dev": ("services.dev", "Start Redis, a worker that reloads, Flower and the console."),
        "doctor": ("project.doctor", "Check Redis, workers, agents, keys and prices."),
    },
    "Operate": {
        "submit": ("commands.submit", "Queue one run, or one for each line of a file."),
        "runs": ("commands.runs", "List, show, watch, cancel, resume and fork runs."),
        "batches": ("commands.batches", "Count, cancel and resume runs by their batch."),
        "approvals": ("commands.approvals", "Decide the calls that wait for a person."),
        "notify": ("commands.notify", "Settle the oldest wait on a topic."),
        "schedules": ("commands.schedules", "Submit runs at set times."),
        "budgets": ("admin.budgets", "Set and read named budgets."),
        "costs": ("admin.costs", "Add up what finished runs spent."),
        "tenants": ("admin.tenants", "Set tenants' shares and limits, and see their load."),
        "sessions": ("commands.sessions", "List, read and delete conversations."),
        "audit": ("admin.audit", "List who decided, cancelled or changed what."),
        "erase": ("admin.erase", "Erase all that is kept of a user or a tenant."),
        "history": ("admin.history", "Make and upgrade the tables of the history database."),
        "agent": ("project.agent", "List and show agents, and the grants that they need."),
    },
    "Services": {
        "worker": ("services.processes", "Do model calls and tool calls."),
        "dispatcher": ("services.processes", "Fire timers and recover lost steps."),
        "serve": ("services.processes", "Serve the HTTP API and the console."),
        "flower": ("services.flower", "Show tasks and workers in Flower, read-only."),
    },
}
MODULES = {name: entry[0] for section in SECTIONS.values() for name, entry in section.items()}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"No such command {cmd_name!r}.{suggest(cmd_name, MODULES)}")
        command: click.Command = getattr(import_module(f"{__name__}.{MODULES[cmd_name]}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, MODULES))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), line) for name, (_, line) in section.items()]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StepwellError as error:
            from stepwell.cli.display.terminal import report

            report(error, as_json=ctx.meta.get("stepwell.json", False))
            ctx.exit(1)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stepwell", message="stepwell %(version)s")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Run LLM agents as durable steps on Celery and Redis."""
    if isinstance(sys.stdout, TextIOWrapper):
        # A terminal that lacks a character must not cost the user the answer.
        sys.stdout.reconfigure(errors="backslashreplace")
    from stepwell.cli.environment import env_file_for

    ctx.with_resource(env_file_for(ctx.invoked_subcommand or ""))
