"""The tools and agents that the tests' workflows use."""

from pydantic import BaseModel

from stepwell import Context, Limits, ToolError, Wait, define_tool
from stepwell.testing import scripted_model
from tests.support import ledger
from tests.support.agents import agent


class Payment(BaseModel):
    vendor: str
    key: str


def _pay(ctx: Context, vendor: str, memo: str = "") -> Payment:
    """Pay. A vendor's name says what goes wrong: each fault but "closed" passes after one try."""
    is_first = not any(one["key"] == ctx.idempotency_key for one in ledger.entries("try"))
    ledger.record("try", ctx, vendor=vendor, key=ctx.idempotency_key)
    if vendor.startswith("closed") or (vendor.startswith("refused") and is_first):
        raise ToolError(f"{vendor} takes no money")
    ledger.record("pay", ctx, vendor=vendor, memo=memo, key=ctx.idempotency_key)
    if vendor.startswith("slow"):
        ledger.hold(vendor)
    if vendor.removeprefix("slow-").startswith("lost") and is_first:
        raise ConnectionError("the bank hung up")
    return Payment(vendor=vendor, key=ctx.idempotency_key)


pay = define_tool(name="pay", effects="write", timeout=120)(_pay)
pay_on_approval = define_tool(name="pay_on_approval", effects="write", needs_approval=True)(_pay)
pay_a_fee = define_tool(name="pay_a_fee", effects="write", max_call_cost_micros=100)(_pay)


@define_tool(effects="none")
async def echo(value: int | str | None) -> int | str | None:
    """Return what is given."""
    return value


@define_tool(effects="read", timeout=120)
def look(ctx: Context, name: str) -> str:
    """Look until released."""
    ledger.record("look", ctx, name=name)
    ledger.hold(name)
    return name


@define_tool(effects="write")
def export(ctx: Context, topic: str, timeout: float | None = None) -> Wait:
    """Start an export."""
    ledger.record("export", ctx, topic=topic)
    return Wait(topic=topic, timeout=timeout)


TOOLS = [pay, pay_on_approval, pay_a_fee, echo, look, export]


def _read(request):
    ledger.record("read", document=request.messages[0].content)
    return Payment(vendor=request.messages[0].content, key="").model_dump_json()


reader = agent("reader", model=scripted_model([_read], cost_micros=10), output=Payment)
clerk = agent("clerk", tools=TOOLS, on_tool_error="fail")
miser = agent(
    "miser", model=scripted_model(["no"], cost_micros=10), limits=Limits(max_cost_micros=1)
)


def paid(fleet, *runs):
    return sorted(entry["vendor"] for run in runs for entry in fleet.ledger("pay", run))


def paid_to(fleet, vendor):
    return [entry for entry in fleet.ledger("pay") if entry["vendor"] == vendor]
