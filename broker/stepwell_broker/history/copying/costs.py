"""What a run itself spent, and on what."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from stepwell_shared.machine.state import Run, Spending
from stepwell_shared.records.usage import Usage

NOTHING = Spending()

_LONGEST_NAME = 128
_CALL_ENDS = (b'["model.completed"', b'["model.failed"', b'["tool.completed"')


class _CallEnd(Struct):
    model: str = ""
    tool: str = ""
    cost_micros: int = 0
    unconfirmed: bool = False
    usage: Usage = Usage()


_decode_end = msgspec.json.Decoder(tuple[str, _CallEnd, int]).decode


def added_by(run: Run) -> Spending:
    """Return what a run and its descendants spent, without what a resume began with."""
    return run.spending + -run.spec.resumes.spent if run.spec.resumes else run.spending


def split_costs(own: Spending, events: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Yield a row's own columns for each model and each paid tool. They add up to `own`."""
    parts: dict[tuple[str, str], Spending] = {}
    for event in events:
        if event.startswith(_CALL_ENDS):
            end = _decode_end(event)[1]
            if end.model or end.cost_micros:
                spent = Spending(end.cost_micros, end.cost_micros * end.unconfirmed, end.usage)
                subject = end.model[:_LONGEST_NAME], end.tool[:_LONGEST_NAME]
                parts[subject] = parts[subject] + spent if subject in parts else spent
    # A charge that no event tells of is still the run's. And every run has a row, to be counted.
    if (told := sum(parts.values(), NOTHING)) != own or not parts:
        parts["", ""] = own + -told
    models: set[str] = set()
    tools: set[str] = set()
    for (model, tool), spent in parts.items():
        yield {
            "model": model,
            "tool": tool,
            **sums_of(spent),
            "runs": int(not models),
            "runs_by_model": int(model not in models),
            "runs_by_tool": int(tool not in tools),
        }
        models.add(model)
        tools.add(tool)


def sums_of(spent: Spending) -> dict[str, int]:
    money = {"cost_micros": spent.cost, "unconfirmed_micros": spent.unconfirmed}
    return money | msgspec.structs.asdict(spent.usage)
