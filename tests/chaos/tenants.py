"""The tenants' entries, a count of their runs while the faults go on, and the audit of both."""

import re
import threading
from collections import Counter
from contextlib import suppress

from stepwell import StepwellError
from tests.chaos.agents import REFUNDS_AT_ONCE
from tests.chaos.jobs import ROOMY, TENANTS

MAX_RUNNING = {"acme": 5, "globex: ü": 3}
WEIGHTS = {"acme": 3, "globex: ü": 0.5}
CAP = "cap-of-acme"

# One script, so that it sees one moment. It reads leases and statuses, and not the seats that are
# meant to bound them. A hook or the saving of a turn comes after its run, and needs no seat.
_COUNT = """
local prefix, counted, tenants = ARGV[1], {}, {}
local function count(run)
  if counted[run] then return end
  counted[run] = true
  tenants[#tenants + 1] = redis.call('HGET', prefix .. 'run:' .. run, 'tenant') or nil
end
for _, id in ipairs(redis.call('ZRANGE', prefix .. 'leases', 0, -1)) do
  local run, step = string.match(id, '^([^:]+):(%S+)')
  local record = redis.call('HGET', prefix .. 'run:' .. run, 'step:' .. step)
  if record and not string.find(record, '^%S+:after ') then count(run) end
end
for _, run in ipairs(redis.call('ZRANGE', prefix .. 'runs:running', 0, -1)) do count(run) end
return tenants
"""
_OF_ADMISSION = re.compile(r":line|:seats$|:slots$|:waiting$|:woken$|^backlog:")


def set_entries(client, limited):
    client.budgets.set(CAP, ROOMY)
    for name, weight in WEIGHTS.items():
        most = MAX_RUNNING[name] if limited else None
        client.tenants.set(name, weight, most, budgets=[CAP] if name == "acme" else [])


class Census:
    """`most` has, by tenant, the most runs that were seen running or on a worker at once."""

    def __init__(self, store):
        self.most = Counter()
        self._store, self._stopped = store, threading.Event()
        self._names = {store.keys.tenant(name).encode(): name for name in TENANTS if name}

    def run(self):
        while not self._stopped.wait(0.02):
            with suppress(StepwellError):
                tenants = self._store.call("EVAL", _COUNT, 0, self._store.keys.prefix)
                self.most |= Counter(self._names[key] for key in tenants)

    def stop(self):
        self._stopped.set()


def audit_limits(most_at_once):
    for name, limit in (MAX_RUNNING | {"refund": REFUNDS_AT_ONCE}).items():
        if most_at_once[name] > limit:
            yield f"there were {most_at_once[name]} of {name} at once, over its limit of {limit}"


def audit_tenants(fleet, jobs, reports):
    if left := sorted(filter(_OF_ADMISSION.search, fleet.keys())):
        yield f"seats, permits or places in line are left in {left[:5]}"
    costs = Counter()
    for job in jobs:
        costs[job.tenant] += reports[job.name].cost_micros
    for tenant in fleet.client.tenants.list():
        live = tenant.queued + tenant.running + tenant.waiting
        if live or tenant.cost_micros != costs[tenant.name]:
            yield f"the totals of {tenant.name}, which spent {costs[tenant.name]}, are {tenant}"
    cap = fleet.client.budgets.get(CAP)
    if cap.reserved_micros or cap.spent_micros != costs["acme"]:
        yield f"acme spent {costs['acme']}, and the budget in its entry is {cap}"
