"""Many runs on shared budgets, while the provider fails and workers are killed.

The provider keeps its own account of what it would bill, so the books are checked from outside.
"""

import json
import random
import threading
from collections import Counter

from stepwell import Context, Limits, Model, Usage, define_tool
from tests.support import ledger
from tests.support.agents import agent
from tests.support.provider_server import Failure, ProviderServer, Raw, Reply
from tests.support.waiting import PATIENCE, wait_for

SEED, RUNS, KILLS = 4, 500, 3
CEILING, TOOL_CEILING = 1000, 300
# Two that run dry on the way, one that lasts, and one that every run draws on.
TEAMS = {"small": 40_000, "medium": 100_000, "large": 10**9}
LIMITS = TEAMS | {"all": 10**9}


@define_tool(effects="read", max_call_cost_micros=TOOL_CEILING)
def search(ctx: Context, job: int, cost: int) -> str:
    """Search, at a price."""
    ledger.record("searched", ctx, job=job, cost=cost)
    ctx.report_cost(cost)
    return "found"


worker = agent(
    "worker",
    model=Model("metered", auth="paid", max_call_cost_micros=CEILING),
    tools=[search],
    agents=["worker"],
)


class Vendor:
    """Answers by a seeded draw for each try of each call, and holds calls in flight on request."""

    def __init__(self):
        self.billed, self.tries, self.lock = Counter(), Counter(), threading.Lock()
        self.open = threading.Event()
        self.open.set()

    def __call__(self, request):
        prompt = next(one["content"] for one in request.messages if one["role"] == "user")
        job, *path = json.loads(prompt)
        with self.lock:
            self.tries[prompt, request.turn] += 1
            draw = random.Random(
                f"{SEED} {prompt} {request.turn} {self.tries[prompt, request.turn]}"
            )
            luck, tokens = draw.random(), draw.randint(2, CEILING)
            if luck < 0.06:
                return Failure(draw.choice([429, 500, 400]))
            self.billed[job] += tokens
        if luck < 0.09:
            return Raw(b'{"choices": [')
        calls = []
        if request.turn == 0 and draw.random() < 0.4:
            calls.append(("search", {"job": job, "cost": draw.randint(0, TOOL_CEILING)}))
        if request.turn == 0 and len(path) < 2 and draw.random() < 0.2:
            prompts = (json.dumps([job, *path, child]) for child in range(draw.randint(1, 3)))
            calls += [("agent_worker", {"prompt": one}) for one in prompts]
        usage = None if luck < 0.12 else Usage(1, tokens - 1)
        return Reply("" if calls else "done", calls, usage, wait=self.open)


def steps_in(report):
    yield from (step for step in report.steps if step.kind != "delegate")
    for child in report.children:
        yield from steps_in(child)


def test_every_budget_ends_within_its_limit_and_equal_to_the_cost_of_its_runs(new_fleet):
    draw, vendor = random.Random(SEED), Vendor()
    with ProviderServer() as provider:
        provider.script("metered", vendor)
        settings = f"""
            [providers.paid]
            api = "openai-chat"
            base_url = "{provider.url}"
            prices.metered = {{ input = 1, output = 1 }}
        """
        timing = {"lease": 2, "resend_grace": 0.5, "retry_delay": 0.02, "breaker_cooldown": 0.05}
        fleet = new_fleet(settings=settings, timing=timing)
        budgets = fleet.client.budgets
        for name, limit in LIMITS.items():
            budgets.set(name, limit)
        accounts = [(draw.choice([*TEAMS]), draw.choice([None, 2500, 6000])) for _ in range(RUNS)]
        runs = [
            fleet.submit(
                "worker", f"[{job}]", budgets=[team, "all"], limits=Limits(max_cost_micros=cap)
            )
            for job, (team, cap) in enumerate(accounts)
        ]

        def within_limits():
            for one in budgets.list():
                assert 0 <= one.reserved_micros <= one.limit_micros - one.spent_micros
            return True

        live = fleet.start_workers(2, concurrency=8)
        for kill in range(1, KILLS + 1):
            wait_for(lambda due=kill * 110: within_limits() and len(vendor.tries) >= due)
            # Held, so that the victim surely dies with money reserved.
            vendor.open.clear()
            wait_for(lambda: provider.active["metered"] > 8, "calls on both workers")
            live.pop(draw.randrange(2)).kill()
            live.append(fleet.start_worker(concurrency=8))
            vendor.open.set()
        outcomes = [within_limits() and run.result(PATIENCE) for run in runs]
        fleet.wait_until_at_rest()

    truly = vendor.billed.copy()
    for entry in fleet.ledger("searched"):
        truly[entry["job"]] += entry["cost"]
    charged, mishaps = Counter(), Counter()
    for job, (run, outcome, (team, cap)) in enumerate(zip(runs, outcomes, accounts, strict=True)):
        steps, cost = list(steps_in(run.inspect())), outcome.cost_micros
        assert cost == sum(step.cost_micros for step in steps)
        assert cost - outcome.unconfirmed_micros <= truly[job] <= cost <= (cap or cost)
        charged.update({team: cost, "all": cost})
        mishaps.update(step.error for step in steps)
    for one in budgets.list():
        assert (one.spent_micros, one.reserved_micros) == (charged[one.name], 0)
        assert one.spent_micros <= LIMITS[one.name]
    assert fleet.redis.raw.keys(f"{fleet.namespace}:*:waiting") == []

    # The test met what it is for: budgets that ran dry, children, and calls that lost their worker.
    assert all(LIMITS[name] - charged[name] < CEILING for name in ("small", "medium"))
    assert {one.status for one in outcomes} == {"succeeded", "blocked", "failed"}
    assert len(list(fleet.client.runs.list())) > RUNS + 50
    assert mishaps["unavailable: its worker died"] >= KILLS
