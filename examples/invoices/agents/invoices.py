import asyncio
from pathlib import Path

from agents._bank import transfer
from agents._model import reader_model
from pydantic import BaseModel, PositiveInt

from stepwell import Flow, ToolError, define_agent, define_tool, define_workflow

INBOX = Path(__file__).parents[1] / "inbox"


class Invoice(BaseModel):
    vendor: str
    cents: PositiveInt


class Report(BaseModel):
    paid: list[str]
    total_cents: int


@define_tool(effects="read")
def open_document(name: str) -> str:
    """Return the text of a document in the inbox."""
    documents = {path.stem: path for path in INBOX.glob("*.txt")}
    if name not in documents:
        raise ToolError(f"The inbox has no document {name}.")
    return documents[name].read_text()


@define_tool(effects="write", needs_approval=lambda call: call.cents > 100_000)
def pay(vendor: str, cents: PositiveInt) -> str:
    """Pay a vendor. More than $1,000 waits for a person."""
    if not transfer(vendor, cents):
        # A ToolError says that nothing was done, so a resume may try this call again.
        raise ToolError(f"The bank of {vendor} is closed. Try again later.")
    return f"Paid {vendor}."


reader = define_agent(
    name="reader",
    description="Reads the vendor and the total of an invoice.",
    model=reader_model(),
    instructions="Open the document that is named. Give its vendor, and its total in cents.",
    tools=[open_document],
    output=Invoice,
    on_tool_error="fail",
)


@define_workflow(tools=[pay], agents=[reader])
async def invoices(documents: list[str], flow: Flow) -> Report:
    """Read and pay invoices."""

    async def settle(document: str) -> Invoice:
        invoice = await flow.delegate(reader, document)
        await flow.call(pay, vendor=invoice.vendor, cents=invoice.cents)
        return invoice

    # One that fails holds up no other. Its failure is raised once they are all over.
    results = await asyncio.gather(*map(settle, documents), return_exceptions=True)
    if failures := [one for one in results if isinstance(one, Exception)]:
        raise ExceptionGroup("some invoices were not paid", failures)
    paid = [one for one in results if isinstance(one, Invoice)]
    return Report(paid=[one.vendor for one in paid], total_cents=sum(one.cents for one in paid))
