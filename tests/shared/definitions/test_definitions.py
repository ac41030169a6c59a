"""What `define_tool` and `define_agent` refuse, and tools as plain code calls them."""

import asyncio
import dataclasses
from functools import partial
from typing import Annotated

import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, create_model
from pydantic.alias_generators import to_camel

from stepwell import (
    Allow,
    Context,
    Delegate,
    Hooks,
    Limits,
    Memory,
    Model,
    StepwellError,
    Stream,
    define_agent,
    define_tool,
    has_tool_call,
    is_agent_definition,
    is_tool_definition,
)
from stepwell.testing import scripted_model


class Refund(BaseModel):
    order: str
    dollars: int


@define_tool(needs_approval=True)
def add(a: int, b: int = 1) -> int:
    """Add."""
    return a + b


@define_tool
async def refund(request: Refund, ctx: Context) -> str:
    """Refund."""
    return f"{request.dollars} by {ctx.user_id}"


LookAhead = Annotated[str, Field(pattern="(?=a)")]


def undocumented(a: int): ...
def unannotated(a): ...
def variadic(*a: int): ...
def unserialisable(a: asyncio.Lock): ...
def looking_ahead(a: LookAhead): ...
def two_contexts(one: Context, other: Context): ...
def yielding(a: int):
    yield a


GOOD = {"name": "a", "description": "A.", "instructions": "Do.", "model": "m", "auth": "openai"}
TOOLLESS = dataclasses.replace(scripted_model(["x"]), capabilities=frozenset())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"name": "two words"}, "name"),
        ({"name": "x" * 129}, "128"),
        ({"description": " "}, "description"),
        ({"instructions_file": "a.md"}, "not both"),
        ({"instructions": None}, "instructions or instructions_file"),
        ({"auth": None}, "provider alias"),
        ({"model": Model("m", auth="openai")}, "auth"),
        ({"model": object(), "auth": None}, "lacks id"),
        ({"model": TOOLLESS, "auth": None, "tools": [add]}, 'lacks the capability "tools"'),
        ({"fallbacks": ["gpt-4o"]}, "fallbacks"),
        ({"tools": [add, add]}, "2 tools are named 'add'"),
        ({"tools": [undocumented]}, "define_tool"),
        ({"agents": "helper"}, "agents"),
        ({"agents": ["a-b", "a_b"]}, "agent_a_b"),
        ({"output": asyncio.Lock}, "output"),
        ({"output": {"type": "object"}}, "not a schema"),
        ({"input": LookAhead}, "look-around"),
        ({"output_retries": -1}, "output_retries"),
        ({"limits": {"max_iterations": 1}}, "Limits"),
        ({"on_doubt": "retry"}, "on_doubt"),
        ({"stop_when": has_tool_call("ad"), "tools": [add]}, "Did you mean 'add'"),
        ({"input_guards": [lambda value: Allow()]}, "(value, ctx)"),
        ({"stream": True, "output_guards": [lambda value, ctx: Allow()]}, "Stream(guards="),
        ({"stream": Stream(field="dollars"), "output": Refund}, "string field"),
        ({"tool": [add]}, "Did you mean 'tools'"),
    ],
)
def test_a_bad_agent_is_refused_by_name_with_the_field(change, words):
    with pytest.raises(StepwellError) as refusal:
        define_agent(**GOOD | change)
    assert str(refusal.value).startswith("INVALID_CONFIG: agent '")
    assert words in refusal.value.message


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (undocumented, {"description": None}, "docstring"),
        (unannotated, {}, "annotation"),
        (variadic, {}, "name each parameter"),
        (unserialisable, {}, "annotations"),
        (looking_ahead, {}, "look-around"),
        (two_contexts, {}, "only one Context"),
        (partial(yielding), {}, "yield"),
        (yielding, {}, "yield"),
        (undocumented, {"name": "1st"}, "letter"),
        (undocumented, {"effects": "writes"}, "effects"),
        (undocumented, {"timeout": 0}, "timeout"),
        (undocumented, {"max_call_cost_micros": 0.5}, "max_call_cost_micros"),
        (undocumented, {"capabilities": "net"}, "capabilities"),
        (undocumented, {"need_approval": True}, "Did you mean 'needs_approval'"),
    ],
)
def test_a_bad_tool_is_refused_by_name_with_the_field(function, options, words):
    with pytest.raises(StepwellError) as refusal:
        define_tool(function, **{"description": "Does."} | options)
    assert str(refusal.value).startswith("INVALID_CONFIG: tool '")
    assert words in refusal.value.message


@pytest.mark.parametrize(
    "make",
    [
        lambda: Limits(max_iterations=0),
        lambda: Limits(max_duration=float("nan")),
        lambda: Limits(max_tool_calls=True),
        lambda: Memory(scope="team"),
        lambda: Limits(max_iteration=3),
        lambda: Model("m", auth="openai", temperature=0),
        lambda: Delegate("a", permissions="tool:add"),
        lambda: Model("m", auth="openai", settings={"seed": object()}),
        lambda: Hooks(on_finish="notify"),
    ],
)
def test_a_bad_option_is_refused_where_it_is_written(make):
    with pytest.raises(StepwellError, match="INVALID_CONFIG"):
        make()


def test_definitions_are_frozen_and_told_apart():
    agent = define_agent(**GOOD)
    assert is_agent_definition(agent) and not is_agent_definition(add)
    assert is_tool_definition(add) and not is_tool_definition(agent)
    for definition in (agent, add):
        with pytest.raises(dataclasses.FrozenInstanceError):
            definition.name = "other"


def test_a_direct_call_validates_and_ignores_approval():
    assert (add(1, 2), add(a="4"), add.execute({"a": 1, "b": 5})) == (3, 5, 6)
    with pytest.raises(StepwellError, match=r"INVALID_INPUT: tool 'add': a: .*; b: "):
        add("x", "y")


def test_a_direct_call_checks_the_result_and_lets_exceptions_through():
    @define_tool
    def halve(number: int) -> int:
        """Halve."""
        return 1 / number

    with pytest.raises(StepwellError, match="INVALID_OUTPUT"):
        halve(2)
    with pytest.raises(ZeroDivisionError):
        halve(0)


def test_a_lone_model_is_the_input_and_the_context_is_no_field():
    assert refund.spec.input_schema["required"] == ["order", "dollars"]
    given = {"order": "7", "dollars": 3}
    assert asyncio.run(refund.execute(given, Context(user_id="u"))) == "3 by u"
    with pytest.raises(StepwellError, match="needs a Context"):
        refund(Refund(**given))


def test_an_annotated_context_is_not_the_model_s_to_write():
    @define_tool
    def whoami(ctx: Annotated[Context | None, "the caller"]) -> str | None:
        """Name the user."""
        return ctx.user_id

    assert whoami.spec.input_schema["properties"] == {}
    assert whoami.execute({}, Context(user_id="u")) == "u"


def holders(name="total", config=None, **aliases):
    """A model, a list of it and a dataclass, each with one field."""
    field, config = Annotated[int, Field(**aliases)], ConfigDict(**config or {})
    model = create_model("Bill", __config__=config, **{name: (field, 0)})
    namespace = {"__pydantic_config__": config}
    return (
        model,
        list[model],
        dataclasses.make_dataclass("Row", [(name, field)], namespace=namespace),
    )


@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize(
    "annotation",
    [
        *holders(serialization_alias="Total"),
        *holders("default", validation_alias="Total"),
        *holders(validation_alias=AliasPath("total", 0)),
        *holders(config={"validate_by_name": True}, serialization_alias="Total"),
    ],
)
def test_a_type_that_would_not_read_back_from_storage_is_refused(side, annotation):
    with pytest.raises(StepwellError, match=rf"{side}: field '\w+' would be stored as"):
        define_agent(**GOOD, **{side: annotation})


@pytest.mark.parametrize(
    ("annotation", "key"),
    [
        *(
            (holder, "Total")
            for options in (
                {"alias": "Total"},
                {"validation_alias": AliasChoices("Total", "total")},
                {"validation_alias": "Total", "config": {"populate_by_name": True}},
            )
            for holder in holders(**options)[::2]
        ),
        (holders("grand_total", {"alias_generator": to_camel})[0], "grandTotal"),
        *((holders(name)[0], name) for name in ("type", "config", "name")),
    ],
)
def test_aliases_that_read_back_are_taken(annotation, key):
    shape = define_agent(**GOOD, output=annotation).output
    assert [*vars(shape.load(shape.dump(shape.load({key: 7})))).values()] == [7]
