"""Every piece of users' code has a time limit, and a step's slot comes free at it."""

import threading
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, computed_field

from stepwell import Limits, ModelReply, define_tool
from stepwell_shared.values import Shape
from tests.support.agents import agent, call, plan
from tests.support.fleet import results_in
from tests.support.waiting import PATIENCE

OVERDUE = "its validators or serializers took over 5 s."


def hang(value=None):
    threading.Event().wait()


Unreadable = Annotated[str, AfterValidator(hang)]
Unwritable = Annotated[str, PlainSerializer(hang, return_type=str)]


class Wordless(Exception):
    __str__ = hang


class Undecided:
    __bool__ = hang


class Quoting:
    id, capabilities = "quoting", frozenset()

    @property
    def max_call_cost_micros(self):
        return hang() if threading.current_thread().name == "stepwell-call" else 5

    def generate(self, request):
        return ModelReply("Done.")


@define_tool(effects="read")
def look_up(address: Unreadable) -> str:
    """Never get an input."""


@define_tool(effects="read")
def mumble() -> str:
    """Raise what can't be put in words."""
    raise Wordless


@define_tool(effects="write", needs_approval=lambda call: Undecided())
def pay() -> str:
    """Never learn whether to ask."""


reader = agent("reader", input=Unreadable)
writer = agent("writer", input=Unwritable)
answerer = agent("answerer", output=Unreadable)
clerk = agent("clerk", tools=[look_up, mumble, pay])
quoter = agent("quoter", model=Quoting(), limits=Limits(max_cost_micros=10))


def test_runs_end_whatever_code_of_theirs_never_returns(fleet):
    runs = {name: fleet.submit(name) for name in ("reader", "writer", "answerer", "quoter")}
    runs |= {name: fleet.submit("clerk", plan(call(name))) for name in ("mumble", "pay")}
    runs["look_up"] = fleet.submit("clerk", plan(call("look_up", address="x")))

    for name, code in [("reader", "INPUT"), ("writer", "INPUT"), ("answerer", "OUTPUT")]:
        error = runs[name].result(PATIENCE).error
        assert error.code == f"INVALID_{code}" and OVERDUE in error.message
    for name in ("quoter", "mumble", "look_up"):
        assert runs[name].result(PATIENCE).status == "succeeded"
    assert runs["quoter"].result().cost_micros == 5
    assert results_in(runs["mumble"]) == ["Wordless"]
    assert results_in(runs["look_up"]) == [f"Invalid arguments: {OVERDUE}"]
    assert fleet.approvals(runs["pay"])


class Plain(BaseModel):
    default: list[int] = [1]
    name: Annotated[str, Field(pattern="a+")] | None


class Computed(BaseModel):
    @computed_field
    def total(self) -> int: ...


class Prepared(BaseModel):
    def model_post_init(self, context): ...


class Misnamed(BaseModel):
    default: Unreadable


@pytest.mark.parametrize(
    "annotation", [Unreadable, dict[str, Unwritable], Computed, Prepared, list[Misnamed]]
)
def test_only_types_that_run_python_code_pay_for_a_thread(annotation):
    assert Shape(annotation)._calls_functions
    assert not Shape(list[Plain] | str)._calls_functions
