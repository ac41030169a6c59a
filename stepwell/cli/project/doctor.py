"""`stepwell doctor`"""

from collections import Counter

import click

from stepwell.cli.display.terminal import counted, labelled, show, show_json
from stepwell.cli.options import json_option
from stepwell.cli.project.diagnostics import examine

_MARKS = {"ok": ("✓ ", "green"), "warning": ("! ", "yellow"), "problem": ("✗ ", "bold red")}
_INDENT = 11


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check Redis, files, workers, agents, keys and prices, with a cure for each finding.

    It sends an empty step through each queue, calls no model, and leaves nothing behind.
    A problem fails the command; a warning does not.
    """
    findings = list(examine())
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
