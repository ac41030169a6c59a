"""What `stepwell` exports, and that an editor can explain each part of it."""

import ast
import inspect
import re
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import TypedDict, Unpack, get_args, get_origin, get_overloads, get_type_hints, overload

import msgspec
import pytest

import stepwell
from stepwell.client.awaiting.listings import AsyncListing
from stepwell_shared.settings import Settings, Table

PUBLIC_MODULES = ("stepwell", "stepwell.mcp", "stepwell.server", "stepwell.testing")
# What each release added to an `__all__`. None of it may go, so add to this only on purpose.
EXPORTED = {
    "stepwell": {
        "0.1": """Agent AgentInfo Allow Approval AsyncClient AsyncRun Block Budget Client
            Context Decision Delegate Event HookEvent Hooks Limits Memory Message Model
            ModelAdapter ModelError ModelReply ModelRequest Outcome Page Rewrite Run RunError
            RunReport RunSummary SessionInfo Status StepReport StepwellError Stream Tool
            ToolCall ToolError ToolInfo ToolSpec Usage blocklist define_agent define_tool
            has_tool_call is_agent_definition is_tool_definition redact_personal_data
            step_count_is total_tool_calls_is usd""",
        "0.2": """ApprovalRule Approvers AuditEntry Awaited Batch BatchChange CallFailed
            CallInDoubt Compact CostRow Erasure File FileInfo Flow Receipt Schedule ScheduledRun
            Summary Tenant Vote Wait ask_user define_workflow local_client""",
    },
    "stepwell.celery": {"0.1": "app"},
    "stepwell.mcp": {"0.1": "McpServer"},
    "stepwell.testing": {"0.1": "scripted_model", "0.2": "replay save_history"},
}
# Only a client makes these, so their constructors are not public.
HANDLES = (stepwell.Run, stepwell.AsyncRun)
FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef


@pytest.mark.parametrize("module", EXPORTED)
def test_a_module_exports_all_that_a_release_has_and_nothing_else(module):
    # From the source, since importing `stepwell.celery` needs a project.
    source = ast.parse(Path(find_spec(module).origin).read_text()).body
    [listed] = [one.value for one in source if ast.unparse(one).startswith("__all__ = ")]
    assert sorted(ast.literal_eval(listed)) == sorted(" ".join(EXPORTED[module].values()).split())


def records_in(hint):
    for member in get_args(hint):
        yield from records_in(member)
    if isinstance(hint, type) and issubclass(hint, msgspec.Struct):
        yield hint


def test_every_record_that_a_client_hands_out_can_be_imported():
    exported = [getattr(stepwell, name) for name in stepwell.__all__]
    client = stepwell.Client("unix:///nowhere")
    parts = [part for name, part in vars(client).items() if not name.startswith("_")]
    methods = [
        method
        for owner in (stepwell.Run, *map(type, parts))
        for name, method in vars(owner).items()
        if not name.startswith("_")
    ]
    hints = [get_type_hints(method)["return"] for method in methods]
    for record in (record for one in exported for record in records_in(one)):
        # `opaque` is a provider's own, and is only handed back.
        hints += [hint for name, hint in get_type_hints(record).items() if name != "opaque"]
    handed_out = {record for hint in hints for record in records_in(hint)}
    assert {stepwell.RunSummary, stepwell.RunError} <= handed_out
    assert [record for record in handed_out if record not in exported] == []


@cache
def statements_of(module):
    return ast.parse(inspect.getsource(module)).body


def fields_in(statements):
    """Yield each name that is assigned, and whether a docstring follows it."""
    for statement, following in pairwise([*statements, None]):
        match following:
            case ast.Expr(ast.Constant(str(text))):
                is_documented = bool(text.strip())
            case _:
                is_documented = False
        match statement:
            case ast.AnnAssign(target) | ast.Assign([target, *_]):
                match target:
                    case ast.Name(name) | ast.Attribute(ast.Name("self"), name):
                        yield name, is_documented


def options_of(function):
    """Yield the parameters that are keyword-only or have a default, and unpacked keys."""
    for parameter in inspect.signature(function).parameters.values():
        if get_origin(parameter.annotation) is Unpack:
            yield from get_args(parameter.annotation)[0].__annotations__
        elif parameter.kind is parameter.KEYWORD_ONLY or parameter.default is not parameter.empty:
            yield parameter.name


def undocumented_options(place, function, docstring):
    section = inspect.cleandoc(docstring or "").partition("\nArgs:\n")[2]
    explained = re.findall(r"^    (\w+): \S", section, re.MULTILINE)
    for signature in (function, *get_overloads(function)):
        yield from (f"{place}({name}=)" for name in options_of(signature) if name not in explained)


def undocumented_in_function(function):
    # For overloads this is the implementation's docstring, which editors fall back on.
    if not function.__doc__:
        yield function.__qualname__
    yield from undocumented_options(function.__qualname__, function, function.__doc__)
    yield from undocumented_in_hint(function.__annotations__.get("return"))


def undocumented_in_hint(hint):
    """Look into the classes that a function returns and that no module exports."""
    for member in get_args(hint):
        yield from undocumented_in_hint(member)
    kind = get_origin(hint) or hint
    if is_ours(kind) and kind.__name__ not in stepwell.__all__:
        yield from undocumented_in_class(kind)


def is_ours(kind):
    return inspect.isclass(kind) and kind.__module__.startswith("stepwell")


def undocumented_in_class(kind):
    # Read from the source, as a dataclass makes up a `__doc__` and a field's is not kept.
    statements = statements_of(inspect.getmodule(kind))
    node = next(one for one in statements if getattr(one, "name", None) == kind.__name__)
    if not (docstring := ast.get_docstring(node)):
        yield kind.__name__
    fields = list(fields_in(node.body))
    for method in (one for one in node.body if isinstance(one, FUNCTIONS)):
        member = vars(kind)[method.name]
        if method.name == "__init__":
            fields += fields_in(method.body)
            if kind not in HANDLES:
                yield from undocumented_options(kind.__name__, member, member.__doc__ or docstring)
        elif is_public(method.name):
            # What a property, a cached property or a class method wraps.
            wrapped = (getattr(member, name, None) for name in ("fget", "func", "__func__"))
            yield from undocumented_in_function(next(filter(None, wrapped), member))
    for name, is_documented in fields:
        if is_public(name) and not is_documented:
            yield f"{kind.__name__}.{name}"


def is_public(name):
    return not name.startswith("_") and name not in ("model_config", "settings_customise_sources")


def undocumented_in_module(module):
    own = [one.name for one in statements_of(module) if isinstance(one, FUNCTIONS | ast.ClassDef)]
    for name in getattr(module, "__all__", filter(is_public, own)):
        value = getattr(module, name)
        if inspect.isclass(value):
            for kind in filter(is_ours, value.__mro__):
                yield from undocumented_in_class(kind)
        elif inspect.isfunction(value):
            yield from undocumented_in_function(value)
        elif not dict(fields_in(statements_of(home_of(name, module)))).get(name):
            yield name


def home_of(name, module):
    for node in ast.walk(ast.Module(statements_of(module), [])):
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return import_module(node.module)
    return module


def test_every_public_name_field_and_option_has_a_docstring():
    clients = [stepwell.Client("unix:///nowhere"), stepwell.AsyncClient("unix:///nowhere")]
    parts = [type(part) for one in clients for name, part in vars(one).items() if is_public(name)]
    missing = set()
    for module in PUBLIC_MODULES:
        missing.update(undocumented_in_module(import_module(module)))
    for kind in (*parts, AsyncListing, Settings, *Table.__subclasses__()):
        missing.update(undocumented_in_class(kind))
    assert sorted(missing) == []


class SampleOptions(TypedDict):
    unpacked: int


class Sample:
    explained: int
    """Has a docstring."""
    field: int

    def __init__(self, *, option=0):
        self.attribute = self._private = option

    @property
    def size(self): ...

    @overload
    def send(self, *, explained: int, overloaded: int): ...
    @overload
    def send(self, **options: Unpack[SampleOptions]): ...
    def send(self, **options):
        """Has a docstring, which mentions overloaded: but not as an argument.

        Args:
            explained: Has an entry.
        """


def test_each_kind_of_missing_docstring_is_found():
    assert set(undocumented_in_class(Sample)) == {
        "Sample",
        "Sample(option=)",
        "Sample.attribute",
        "Sample.field",
        "Sample.send(overloaded=)",
        "Sample.send(unpacked=)",
        "Sample.size",
    }
