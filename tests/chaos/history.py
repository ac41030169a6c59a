"""The audit of the SQL history. The other audits read each run from there, once it has moved."""

from tests.chaos.audit import tree, unless_lost
from tests.support.waiting import wait_for


def _in_redis(fleet):
    keys = fleet.keys()
    return sorted(key for key in keys if key.startswith(("run:", "blob:")))


def wait_until_moved(fleet):
    # A resume holds its tree for a minute, in case it is slow to be stored. None is under way.
    store = fleet.store
    for root in store.call("ZRANGE", store.keys.retained, 0, -1):
        if store.call("HDEL", store.keys.run(root.decode()), "held"):
            store.call("ZADD", store.keys.retained, "XX", 0, root)
    # Likewise the files of a submit that a fault cut short, which are let go after 15 minutes.
    for owner in store.call("ZRANGE", store.keys.file_owners, 0, -1):
        if b" " not in owner:
            store.call("ZADD", store.keys.file_owners, "XX", 0, owner)
    wait_for(lambda: not _in_redis(fleet), "every run to leave Redis")


def audit_history(fleet, database, jobs):
    if left := _in_redis(fleet):
        yield f"{len(left)} keys of runs never left Redis: {left[:5]}"
    rows = {id for (id,) in database.query("SELECT id FROM stepwell_runs")}
    counted = dict(database.query("SELECT run_id, sum(runs) FROM stepwell_costs GROUP BY run_id"))
    roots = [run for job in jobs for run in (job.run, job.resumed) if run]
    for root in roots:
        report = unless_lost(root.inspect)
        for id in [run.id for run in tree(report)] if report else [root.id]:
            if id not in rows:
                yield f"{id} is not in the history"
    for id in rows | counted.keys():
        if counted.get(id) != 1:
            yield f"{id} is counted {counted.get(id, 0)} times in the history"

    budgets = {job.budget for job in jobs}
    spent = sum(one.spent_micros for one in fleet.client.budgets.list() if one.name in budgets)
    [(charged,)] = database.query(
        "SELECT sum(c.cost_micros) FROM stepwell_costs c JOIN stepwell_runs r ON r.id = c.run_id"
        " WHERE r.schedule IS NULL"
    )
    if charged != spent:
        yield f"the budgets have spent {spent}, and the history has costs of {charged}"
    sums = "SELECT tenant, sum(runs), sum(cost_micros) FROM {} GROUP BY tenant ORDER BY tenant"
    each, daily = (database.query(sums.format(f"stepwell_{of}")) for of in ("costs", "daily_costs"))
    if each != daily:
        yield f"the daily costs are {daily}, and the runs' add up to {each}"
