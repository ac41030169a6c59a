"""What a tool returns or raises is stored, whatever text it holds."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel

from stepwell import ToolError, define_tool
from tests.support.agents import agent, call, plan
from tests.support.fleet import results_in
from tests.support.waiting import PATIENCE

NAME, SHOWN = os.fsdecode(b"men\xfa.txt"), r"men\udcfa.txt"


class Listing(BaseModel):
    names: list[str]


@dataclass(frozen=True)
class File:
    path: Path


RESULTS = {
    "list": (["a\0b", NAME], ["a\0b", SHOWN]),
    "keys": ({NAME: (1, NAME)}, {SHOWN: [1, SHOWN]}),
    "model": (Listing.model_construct(names=[NAME]), {"names": [SHOWN]}),
    "dataclass": (File(Path(NAME)), {"path": SHOWN}),
    "bytes": ([b"men\xfa"], [r"men\xfa"]),
}


def unpack(kind: str) -> Any:
    """Return or raise an odd name."""
    if kind in RESULTS:
        return RESULTS[kind][0]
    if kind == "text":
        return NAME
    raise (ToolError if kind == "refusal" else OSError)(f"no {NAME} here")


on_a_thread = agent("thread", tools=[define_tool(unpack)])
in_a_process = agent("process", tools=[define_tool(unpack, isolation="process")])


@pytest.mark.parametrize("name", ["thread", "process"])
def test_text_that_is_not_unicode_is_escaped_and_the_rest_is_kept(fleet, name):
    kinds = [*RESULTS, "text", "refusal", "error"]
    run = fleet.submit(name, plan([call("unpack", kind=kind) for kind in kinds]))

    assert run.result(PATIENCE).status == "succeeded"
    *values, text, refusal, error = results_in(run)
    assert list(map(json.loads, values)) == [stored for _, stored in RESULTS.values()]
    assert (text, refusal, error) == (SHOWN, "no men?.txt here", "OSError: no men?.txt here")
