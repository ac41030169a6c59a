"""Takes the pictures in docs/images: `python -m tests.server.showcase [FOLDER]`.

The runs are real ones, on a real worker. Their models are scripted.
"""

import asyncio
import re
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from stepwell import (
    Approvers,
    Flow,
    Limits,
    Memory,
    ModelReply,
    ToolCall,
    ToolError,
    Usage,
    ask_user,
    define_agent,
    define_tool,
    define_workflow,
    usd,
)
from stepwell.testing import scripted_model
from tests.server.deployment import FLOWER, TOKENS, Api, by, secret_of
from tests.support.fleet import REPOSITORY, Fleet
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for

DECIDABLE = ".detail:has(.transcript) .primary:enabled"


@define_tool(effects="read")
def find_order(order: str) -> dict:
    """Look an order up by its number."""
    time.sleep(0.15)
    return {"paid": 128, "delivered": "3 days ago"}


@define_tool(effects="read")
def search_policies(query: str) -> str:
    """Search the company's policies."""
    time.sleep(0.25)
    return "Damaged goods are refunded in full within 30 days."


@define_tool(effects="write", needs_approval=lambda call: call.amount > 50)
def issue_refund(order: str, amount: int, reason: str) -> str:
    """Refund dollars to the card that paid for an order."""
    time.sleep(0.2)
    return f"Refunded ${amount}."


@define_tool(effects="write", approvers=Approvers(count=2, group="finance"))
def change_plan(account: str, plan: str, seats: int) -> str:
    """Move an account to another plan."""
    return "Changed."


@define_tool(effects="write")
def send_invoice(account: str, month: str) -> str:
    """Email an invoice."""
    raise ConnectionResetError("the mail server hung up")


def says(text, name=None, /, **arguments):
    def reply(request):
        time.sleep(0.3 + len(text) / 400)
        asked = request.messages[0].content
        order = "".join(re.findall(r"A-\d+", asked))
        given = {key: order if one == "ORDER" else one for key, one in arguments.items()}
        usage = Usage(640 + 170 * len(request.messages), 30 + len(text) // 3)
        cost = 3 * usage.input_tokens + 15 * usage.output_tokens
        return ModelReply(text, [ToolCall(name, given)] if name else [], usage, cost)

    return reply


def desk(name, description, *script, **options):
    model = scripted_model(script, id="scripted-model", max_call_cost_micros=usd("0.02"))
    limits = Limits(max_cost_micros=usd("0.50"))
    return define_agent(
        name=name, description=description, instructions="Help.", model=model, limits=limits,
        **options,
    )  # fmt: skip


support = desk(
    "support-desk",
    "Answers customers, and refunds orders that qualify.",
    says("", "find_order", order="ORDER"),
    says("", "agent_researcher", prompt="Do we refund damaged goods?"),
    says(
        "The order qualifies for a full refund.",
        "issue_refund",
        order="ORDER",
        amount=128,
        reason="Arrived damaged, reported within 30 days",
    ),
    says("I'm sorry about that. I have refunded $128 to your card, and you may keep the item."),
    tools=[find_order, issue_refund],
    agents=["researcher"],
    memory=Memory(scope="user"),
)
researcher = desk(
    "researcher",
    "Finds what the company's policies say.",
    says("", "search_policies", query="damaged goods"),
    says("Yes: in full, within 30 days of delivery."),
    tools=[search_policies],
)
accounts = desk(
    "accounts",
    "Changes plans and seats.",
    says("", "change_plan", account="globex", plan="enterprise", seats=120),
    says("The plan is changed."),
    tools=[change_plan],
)
returns = desk(
    "returns",
    "Books a courier for a return.",
    says("", "ask_user", question="Which day suits the courier?", options=["Monday", "Tuesday"]),
    says("The courier is booked."),
    tools=[ask_user],
)
invoicing = desk(
    "invoicing",
    "Sends each month's invoices.",
    says("", "send_invoice", account="initech", month="March"),
    says("The invoice is sent."),
    tools=[send_invoice],
    on_doubt="ask",
)


@define_tool(effects="write", needs_approval=lambda call: call.cents > 100_000)
def pay_vendor(vendor: str, cents: int) -> int:
    """Pay a vendor."""
    time.sleep(0.2)
    if vendor == "Cedar Print":
        raise ToolError("The account is closed.")
    return cents


@define_workflow(tools=[pay_vendor], agents=[researcher])
async def payables(bills: dict[str, int], flow: Flow) -> int:
    """Check each bill against the policies, and pay it."""

    async def settle(vendor, cents):
        await flow.delegate(researcher, f"May we pay {vendor}?")
        return await flow.call(pay_vendor, vendor=vendor, cents=cents)

    paid = await asyncio.gather(*map(settle, bills, bills.values()), return_exceptions=True)
    return sum(one for one in paid if isinstance(one, int))


def pay_bills(api):
    bills = {"Alder Paper": 12_000, "Birch Freight": 240_000, "Cedar Print": 8_950, "Elm": 31_000}
    return api.waiting("payables", {"bills": bills})[0].id


def fill(api):
    """Return the id of a finished run, and of an approval."""
    for name, limit, period in [
        ("team:billing", "0.04", "day"),
        ("tenant:acme", "0.25", "month"),
        ("tenant:globex", "0.10", None),
        ("trial", "0.01", None),
    ]:
        api.put(f"/v1/budgets/{name}", json={"limit_micros": usd(limit), "period": period})

    def complaint(number, text):
        asker = {"user_id": f"customer-{number}", "session_id": "chat", "budgets": ["tenant:acme"]}
        return api.waiting("support-desk", text.format(f"A-{number}"), **asker)

    done, approval = complaint(1038, "The lamp in order {} came with a cracked shade.")
    time.sleep(4)
    api.post(f"/v1/approvals/{approval}/approve", headers=by("finance"))
    api.finished("researcher", "Do we refund damaged goods?", budgets=["trial"])
    _, approval = complaint(1042, "Order {} arrived with a broken leg. Can I get my money back?")
    _, upgrade = api.waiting("accounts", "Move us to Enterprise.", budgets=["tenant:globex"])
    api.post(f"/v1/approvals/{upgrade}/approve", headers=by("asha"))
    api.waiting("returns", "Please collect the chair.", user_id="customer-1051")
    api.waiting("invoicing", "Send March's invoice to Initech.", budgets=["team:billing"])
    complaint(1057, "The box of order {} was crushed, and so was the desk in it.")
    api.finished("researcher", "What is the policy on damage?", budgets=["team:billing"])
    schedules = api.fleet.client.schedules
    monthly = {"cron": "0 9 1 * *", "timezone": "Europe/Paris", "budgets": ["team:billing"]}
    schedules.set("monthly-invoices", "invoicing", "Send last month's invoices.", **monthly)
    schedules.set("policy-watch", "researcher", "Has the policy changed?", cron="*/3 * * * * *")
    wait_for(lambda: len(schedules.get("policy-watch").last_runs) > 3)
    return done.id, approval


@contextmanager
def staged():
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(folder) as redis,
        Fleet(Path(folder), redis, "tests.server.showcase", TOKENS, timing={}) as fleet,
        sync_playwright() as playwright,
    ):
        fleet.start_workers(2)
        api = Api(fleet, "--flower-url", FLOWER)
        yield api, playwright.chromium.launch(executable_path=shutil.which("chromium"))


def take_pictures(folder):
    with staged() as (api, browser):
        run, approval = fill(api)
        workflow = pay_bills(api)
        for name, token, route, ready, width, height in [
            ("console-schedules", "root", "schedules", ":enabled:text('Pause')", 1280, 560),
            ("console", "finance", f"approvals/{approval}", DECIDABLE, 1280, 860),
            ("console-run", "finance", f"runs/{run}", ".figures:not(:has-text('…'))", 1360, 900),
            ("console-workflow", "root", f"runs/{workflow}", ".tabs :text('Done6')", 1280, 860),
            ("console-phone", "finance", f"approvals/{approval}", DECIDABLE, 390, 780),
        ]:
            size = {"width": width, "height": height}
            page = browser.new_page(viewport=size, device_scale_factor=1.5, reduced_motion="reduce")
            page.goto(f"{api.url}/#token={secret_of(token)}")
            page.goto(f"{api.url}/#/{route}")
            page.wait_for_selector(ready)
            page.screenshot(path=folder / f"{name}.png")


if __name__ == "__main__":
    take_pictures(Path(sys.argv[1]) if sys.argv[1:] else REPOSITORY / "docs/images")
