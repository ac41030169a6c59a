"""What `define_workflow` reads from a function, what it refuses, and what mypy makes of it."""

import subprocess
import sys

import pytest
from pydantic import BaseModel

from stepwell import Context, Flow, StepwellError, define_workflow, is_agent_definition
from tests.support.fleet import REPOSITORY


class Order(BaseModel):
    id: str


def test_its_name_description_input_and_output_come_from_the_function():
    @define_workflow
    async def invoices(documents: list[str], flow: Flow, limit: int = 3) -> Order:
        """Read and pay."""

    @define_workflow(name="ship")
    async def shipping(flow: Flow, order: Order):
        """Ship."""

    assert is_agent_definition(invoices)
    assert (invoices.name, invoices.description) == ("invoices", "Read and pay.")
    assert [*invoices.input.schema["properties"]] == ["documents", "limit"]
    assert invoices.output.annotation is shipping.input.annotation is Order


def not_async(flow: Flow): ...
async def no_flow(order: str): ...
async def with_a_context(flow: Flow, ctx: Context): ...
async def untyped(flow: Flow, order): ...
async def fine(flow: Flow): ...


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (not_async, {}, "write it as `async def`"),
        (no_flow, {}, "give it a parameter `flow: Flow`"),
        (with_a_context, {}, "only its tools take a Context"),
        (untyped, {}, "give it a type annotation"),
        (fine, {"description": None}, "write a docstring"),
        (fine, {"tool": []}, "Did you mean 'tools'"),
        (fine, {"tools": [fine]}, "tools made by define_tool"),
        (fine, {"agents": "reader"}, "give a list"),
    ],
)
def test_a_bad_definition_is_refused_with_its_cure(function, options, words):
    with pytest.raises(StepwellError, match=f"INVALID_CONFIG: workflow '\\w+': .*{words}"):
        define_workflow(function, **{"description": "Is bad."} | options)


TYPED = """
from typing import assert_type
from pydantic import BaseModel
from stepwell import Client, Context, Flow, Model, Wait, define_agent, define_tool, define_workflow

class Invoice(BaseModel):
    cents: int

@define_tool(description="Pays.")
def pay(vendor: str, cents: int) -> Invoice: raise NotImplementedError
@define_tool(description="Looks.")
async def look(ctx: Context, name: str) -> int: raise NotImplementedError
@define_tool(description="Notes.")
def note(name: str, ctx: Context) -> bool: raise NotImplementedError
@define_tool(description="Waits.")
def export() -> Wait: raise NotImplementedError
reader = define_agent(output=Invoice)

@define_workflow(tools=[pay], agents=[reader])
async def settle(invoice: Invoice, flow: Flow) -> int:
    assert_type(await flow.call(pay, vendor="a", cents=1), Invoice)
    assert_type(await flow.call(look, "a"), int)
    assert_type(await flow.call(note, "a", flow.context), bool)
    assert_type(await flow.delegate(reader, "a"), Invoice)
    await flow.call(pay, vendor="a", cents="1")  # wrong
    await flow.call(pay, vendor="a")  # wrong
    await flow.delegate(reader, 3)  # wrong
    rows: int = await flow.call(export)
    return rows

assert_type(Client().submit(settle, Invoice(cents=1)).resume().result().output, int | None)

async def choose(ctx: Context) -> Model: return Model("m", auth="a", api_key=ctx.tenant)
async def write(ctx: Context) -> str: return ""
define_agent(model=choose, instructions=write, fallbacks=[choose, Model("m", auth="a")])
define_agent(model=lambda ctx: "m", auth="a", instructions=lambda ctx: f"{ctx.tenant}")
define_tool(available=lambda ctx: ctx.tags["plan"] == "pro", max_concurrency=1)
define_agent(instructions=choose)  # wrong
define_agent(instructions=lambda ctx: ctx.tennant)  # wrong
"""


def test_mypy_checks_a_calls_arguments_and_result(tmp_path):
    (file := tmp_path / "typed.py").write_text(TYPED)

    # With the options of `make lint`, and so with its cache.
    command = [sys.executable, "-m", "mypy", str(file)]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)

    faulted = {int(line.split(":")[1]) for line in done.stdout.splitlines() if ": error:" in line}
    wrong = {number for number, line in enumerate(TYPED.splitlines(), 1) if "# wrong" in line}
    assert faulted == wrong, done.stdout
