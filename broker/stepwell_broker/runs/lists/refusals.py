"""Which budgets turn calls away, as the latest blocked runs tell it.

A budget refuses a call whose ceiling is more than it has left, even long before it is spent.
"""

import re
from collections.abc import Iterable

from msgspec import Struct

from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.redis.indexes.pages import read_index
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import decode_run
from stepwell_shared.money import usd

RUNS_LOOKED_AT = 200
# A run's error is the one record of the ceiling that didn't fit.
_REFUSAL = re.compile(r"may cost up to \$([\d,.]+), and budget (.+) has \$[\d,.]+ left of ")


class BudgetRefusal(Struct, frozen=True):
    run_id: str
    ceiling_micros: int


def latest_refusals(
    store: Store, budgets: Iterable[str], tenant: str | None = None
) -> dict[str, BudgetRefusal]:
    """Return the last call that each of these budgets refused, if one did lately."""
    names = {repr(name): name for name in budgets}
    index = store.keys.runs_of(tenant, "blocked")
    run_ids = read_index(store, [index], "newest", None, RUNS_LOOKED_AT).items
    rows = store.pipeline([("HMGET", store.keys.run(run_id), "v", "state") for run_id in run_ids])
    found: dict[str, BudgetRefusal] = {}
    for run_id, (format, state) in zip(run_ids, rows, strict=True):
        ending = decode_run(state).ending if state and int(format) <= FORMAT else None
        error = ending.error if ending else None
        told = error and error.code == "BUDGET_EXCEEDED" and _REFUSAL.search(error.message)
        if told and told[2] in names:
            found.setdefault(names[told[2]], BudgetRefusal(run_id, usd(told[1].replace(",", ""))))
    return found
