"""Named budgets."""

import asyncio

from fastapi import APIRouter

from stepwell.client.listings import PAGE_SIZE
from stepwell.server.access.roles import Admin, Reader
from stepwell.server.backend import TheBackend, TheClient
from stepwell.server.errors import documented
from stepwell.server.replies.admin import Budget, BudgetPage
from stepwell.server.replies.common import Deleted
from stepwell.server.requests import BudgetTerms, Cursor, LabelInPath, PageSize
from stepwell_broker.runs.lists.refusals import latest_refusals

router = APIRouter(prefix="/budgets", tags=["budgets"])


@router.get("", response_model=BudgetPage)
async def list_budgets(
    caller: Reader, backend: TheBackend, cursor: Cursor = None, limit: PageSize = PAGE_SIZE
) -> object:
    """List budgets by name, and the last call that each refused if it still wouldn't fit."""
    page = await backend.client.budgets.list().page(cursor, limit)
    blocking = [one for one in page.items if one.when_spent == "block"]
    left = {one.name: one.limit_micros - one.spent_micros for one in blocking}
    latest = await asyncio.to_thread(latest_refusals, backend.store, left, caller.tenant)
    refusals = {name: one for name, one in latest.items() if one.ceiling_micros > left[name]}
    return {"items": page.items, "next": page.next, "refusals": refusals}


@router.get("/{name:any_text}", response_model=Budget, responses=documented(404))
async def get_budget(_: Reader, client: TheClient, name: LabelInPath) -> object:
    """Read a budget in its current period."""
    return await client.budgets.get(name)


@router.put("/{name:any_text}", response_model=Budget, responses=documented(400, 404, 413, 415))
async def set_budget(
    caller: Admin, client: TheClient, name: LabelInPath, body: BudgetTerms
) -> object:
    """Create a budget, or change its limit and period. What it has spent stays."""
    budget = await client.budgets.set(
        name, body.limit_micros, body.period, when_spent=body.when_spent
    )
    caller.did(f"set budget {name!r} to {body.limit_micros} micros, period {body.period or 'none'}")
    return budget


@router.delete("/{name:any_text}", response_model=Deleted, responses=documented(404, 409))
async def delete_budget(caller: Admin, client: TheClient, name: LabelInPath) -> object:
    """Delete a budget with what it has spent, unless a live run, schedule or tenant names it."""
    if deleted := await client.budgets.delete(name):
        caller.did(f"deleted budget {name!r}")
    return {"deleted": deleted}
