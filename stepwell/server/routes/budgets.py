"""Named budgets."""

from fastapi import APIRouter

from stepwell.client.listings import PAGE_SIZE
from stepwell.server import replies
from stepwell.server.backend import TheClient
from stepwell.server.errors import documented
from stepwell.server.requests import BudgetTerms, Cursor, LabelInPath, PageSize
from stepwell.server.tokens import Admin, Reader

router = APIRouter(prefix="/budgets", tags=["budgets"])


@router.get("", response_model=replies.BudgetPage)
async def list_budgets(
    _: Reader, client: TheClient, cursor: Cursor = None, limit: PageSize = PAGE_SIZE
) -> object:
    """List budgets by name."""
    return await client.budgets.list().page(cursor, limit)


@router.get("/{name:any_text}", response_model=replies.Budget, responses=documented(404))
async def get_budget(_: Reader, client: TheClient, name: LabelInPath) -> object:
    """Read a budget in its current period."""
    return await client.budgets.get(name)


@router.put(
    "/{name:any_text}", response_model=replies.Budget, responses=documented(400, 404, 413, 415)
)
async def set_budget(
    caller: Admin, client: TheClient, name: LabelInPath, body: BudgetTerms
) -> object:
    """Create a budget, or change its limit and period. What it has spent stays."""
    budget = await client.budgets.set(name, body.limit_micros, body.period)
    caller.did(f"set budget {name!r} to {body.limit_micros} micros, period {body.period or 'none'}")
    return budget
