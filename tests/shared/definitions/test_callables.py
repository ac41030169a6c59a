"""A tool is any callable, and a model sees only what is not bound."""

import asyncio
import inspect
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial, partialmethod, update_wrapper, wraps

import pytest

from stepwell import Context, StepwellError, ToolError, define_tool


def invoices(tenant: "NotImported", month: str, ctx: Context) -> str:  # noqa: F821
    """List invoices."""
    return f"{tenant} {month} {ctx.user_id}"


@wraps(invoices, assigned=("__name__", "__doc__"))
async def invoices_later(tenant, month, ctx):
    await asyncio.sleep(0)
    return invoices(tenant, month, ctx)


def logged(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def awaited(function):
    @wraps(function)
    async def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def by_name(function):
    @wraps(function)
    def wrapper(**kwargs):
        return function(**kwargs)

    return wrapper


def checking_the_tenant(function):
    @wraps(function)
    def wrapper(who, **kwargs):
        return function(who, **kwargs)

    return wrapper


class Counted:
    def __init__(self, function):
        update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, **kwargs)


@dataclass
class Invoices:
    """List invoices."""

    tenant: str

    async def __call__(self, month: str, ctx: Context) -> str:
        return invoices(self.tenant, month, ctx)


class Books:
    @logged
    def of(self, tenant: str, month: str, ctx: Context) -> str:
        """List invoices."""
        return invoices(tenant, month, ctx)

    ours = partialmethod(of, tenant="ours")

    @classmethod
    def invoices(cls, month: str, ctx: Context) -> str:
        """List invoices."""
        return invoices("ours", month, ctx)


CALLABLES = {
    "partial by position": partial(invoices, "ours"),
    "partial by name": partial(invoices, tenant="ours"),
    "named partial": update_wrapper(partial(invoices, tenant="ours"), invoices),
    "async partial": partial(invoices_later, tenant="ours"),
    "decorated partial": logged(partial(invoices, tenant="ours")),
    "decorated named partial": logged(update_wrapper(partial(invoices, tenant="ours"), invoices)),
    "sync decorator on async": partial(logged(invoices_later), tenant="ours"),
    "async decorator on sync": partial(awaited(invoices), tenant="ours"),
    "async decorator that forgets to await": partial(awaited(invoices_later), "ours"),
    "decorator that is an object": partial(Counted(invoices), "ours"),
    "decorator that takes names alone": logged(by_name(partial(invoices, "ours"))),
    "decorator that takes the rest by name": partial(checking_the_tenant(invoices), "ours"),
    "object": Invoices("ours"),
    "class method": Books.invoices,
    "partial method": Books().ours,
}


def finished(result):
    return asyncio.run(result) if inspect.isawaitable(result) else result


@pytest.mark.parametrize("function", CALLABLES.values(), ids=CALLABLES)
def test_each_kind_shows_the_same_input_and_can_be_called_by_another_tool(function):
    tool = define_tool(function, name="invoices")

    @define_tool
    def outer() -> str:
        """Call the other."""
        return finished(tool("May"))

    assert (tool.description, list(tool.spec.input_schema["properties"])) == (
        "List invoices.",
        ["month"],
    )
    assert outer.execute({}, Context(user_id="u1")) == "ours May u1"
    with pytest.raises(StepwellError, match="tenant: Extra inputs"):
        tool.execute({"month": "May", "tenant": "theirs"}, Context())


def test_a_name_comes_from_the_function_or_the_class():
    class InvoiceList(Invoices):
        """List invoices."""

    @lru_cache
    def rate(currency: str) -> int:
        """Look a rate up."""

    functions = [CALLABLES["partial by name"], InvoiceList("ours"), rate]
    assert [define_tool(one).name for one in functions] == ["invoices", "invoice_list", "rate"]


def test_a_dataclass_s_made_up_docstring_is_no_description():
    @dataclass
    class Search:
        key: str = "a secret"

        def __call__(self, words: str) -> str: ...

    with pytest.raises(StepwellError, match="write a docstring"):
        define_tool(Search())


def test_a_coroutine_behind_a_sync_decorator_keeps_its_context_and_is_checked():
    inner = define_tool(partial(invoices, "ours"))

    @define_tool
    @logged
    async def outer() -> int:
        """Call the other, and return the wrong type."""
        await asyncio.sleep(0)
        return inner("May")

    with pytest.raises(StepwellError, match="INVALID_OUTPUT: tool 'outer'"):
        asyncio.run(outer.execute({}, Context()))


def test_a_generator_behind_a_decorator_is_run_or_refused_and_never_taken_for_done():
    def pay():
        """Pay."""
        yield "paid"

    async def pay_later():
        """Pay."""
        yield "paid"

    assert define_tool(logged(pay))() == asyncio.run(define_tool(awaited(pay))()) == ["paid"]
    for function in (logged(pay_later), contextmanager(pay), asynccontextmanager(pay_later)):
        with pytest.raises(ToolError, match=r"did not run.*not yield"):
            define_tool(function)()


def test_what_can_not_be_a_tool_is_refused_with_its_cure():
    class Streaming:
        async def __call__(self):
            """Pay."""
            yield

    def circular():
        """Wrap itself."""

    circular.__wrapped__ = circular
    guarded = define_tool(Books.invoices, needs_approval=True)
    for function, cure in [
        (Streaming(), "Use return, not yield"),
        (Books.of, r"define_tool\(shop.refund\)"),
        (partial(guarded, month="May"), "Wrap tool.function"),
        (circular, "wraps itself"),
    ]:
        with pytest.raises(StepwellError, match=cure):
            define_tool(function)
