"""What one call is charged: a provider's by its tokens, and a tool's by its ceiling or report."""

import threading

import pytest

from stepwell import Context, Limits, Model, StepwellError, ToolError, Usage, define_tool, usd
from stepwell_shared.money import MAX_MICROS
from stepwell_shared.settings import Settings
from stepwell_workers.project.loading import LoadedAgent
from tests.support import ledger
from tests.support.agents import agent, call, plan
from tests.support.fleet import Fleet, results_in
from tests.support.provider_server import Failure, ProviderServer, Raw, Reply
from tests.support.spending import balance, new_budget
from tests.support.waiting import PATIENCE, wait_for
from tests.workers.providers.wire import body

CENT = usd("0.01")
CEILING = 10 * CENT


def spend(ctx: Context, reports: tuple[int, ...] = (), then: str = "return") -> str:
    """Report some costs, and end as told."""
    ledger.record("spent", ctx)
    for micros in reports:
        ctx.report_cost(micros)
    if then == "refuse":
        raise ToolError("No.")
    if then == "raise":
        raise OSError("broken")
    if then != "return":
        ledger.hold(then)
    return "ok"


search = define_tool(spend, name="search", effects="read", max_call_cost_micros=CEILING)
brief = define_tool(spend, name="brief", effects="read", max_call_cost_micros=CEILING, timeout=0.5)
buy = define_tool(spend, name="buy", needs_approval=True, max_call_cost_micros=CEILING)
again = define_tool(spend, name="again", idempotent=True, max_call_cost_micros=CEILING)
gratis = define_tool(spend, name="gratis", effects="read")

shopper = agent("shopper", tools=[search, brief, buy, again, gratis])
metered = agent("metered", model=Model("metered", auth="paid"))
fixed = agent("fixed", model=Model("fixed", auth="paid", max_call_cost_micros=CENT))
local = agent("local", model=Model("local", auth="free"))


@pytest.fixture(scope="module")
def provider():
    with ProviderServer() as server:
        yield server


@pytest.fixture(scope="module")
def fleet(provider, redis_server, tmp_path_factory):
    settings = f"""
        [providers.paid]
        api = "openai-chat"
        base_url = "{provider.url}"
        prices.metered = {{ input = 2, output = 10, cache_read = 0.5 }}
        prices.fixed = {{ input = 2, output = 10 }}
        [providers.free]
        api = "openai-chat"
        base_url = "{provider.url}"
        free = true
    """
    folder, module = tmp_path_factory.mktemp("fleet"), "tests.workers.models.test_call_costs"
    with Fleet(folder, redis_server, module, settings) as fleet:
        fleet.start_workers(2)
        yield fleet


def test_a_ceiling_is_held_through_the_call_and_only_its_tokens_are_charged(fleet, provider):
    budget, answer = new_budget(fleet, usd(1)), threading.Event()
    provider.script("metered", Reply("hi", usage=Usage(100, 20, 1000), wait=answer))
    limits = Limits(max_output_tokens=500)
    run = fleet.submit("metered", "x" * 3000, budgets=[budget], limits=limits)
    provider.wait_for("metered")
    spent, reserved = balance(fleet, budget)
    assert spent == 0
    assert 3000 * 2 + 500 * 10 <= reserved < 2 * CENT
    answer.set()
    outcome = run.result(PATIENCE)
    assert (outcome.cost_micros, outcome.unconfirmed_micros) == (100 * 2 + 20 * 10 + 500, 0)
    assert balance(fleet, budget) == (outcome.cost_micros, 0)


def test_a_call_that_could_pass_the_limit_never_reaches_the_provider(fleet, provider):
    provider.script("metered", Reply("hi"))
    outcome = fleet.run("metered", limits=Limits(max_cost_micros=4096 * 10))
    assert outcome.error.code == "BUDGET_EXCEEDED"
    assert provider.requests("metered") == []


@pytest.mark.parametrize(
    ("first", "status", "cost", "unconfirmed"),
    [
        pytest.param(Failure(429), "succeeded", 70, 0, id="rate limit"),
        pytest.param(Failure(503), "succeeded", 70, 0, id="unavailable"),
        pytest.param(Failure(400), "failed", 0, 0, id="rejected"),
        pytest.param(Failure(504), "succeeded", CENT + 70, CENT, id="gateway timeout"),
        pytest.param(Raw(b'{"choi'), "succeeded", CENT + 70, CENT, id="cut off"),
        pytest.param(Reply("hi", usage=None), "succeeded", CENT, CENT, id="no usage"),
        pytest.param(Reply("h", stop="length"), "failed", 70, 0, id="truncated"),
        pytest.param(Reply("no", stop="refusal"), "failed", 70, 0, id="declined"),
        pytest.param(Reply("hi", usage=Usage(10, 1000)), "blocked", CENT + 20, 0, id="overrun"),
    ],
)
def test_a_call_turned_away_is_free_and_one_of_unknown_cost_is_charged_its_ceiling(
    fleet, provider, first, status, cost, unconfirmed
):
    budget = new_budget(fleet, usd(1))
    provider.script("fixed", first, Reply("hi", usage=Usage(10, 5)))
    outcome = fleet.run("fixed", budgets=[budget])
    assert outcome.status == status
    assert (outcome.cost_micros, outcome.unconfirmed_micros) == (cost, unconfirmed)
    assert balance(fleet, budget) == (cost, 0)


def test_a_free_provider_needs_no_cap(fleet, provider):
    provider.script("local", Reply("hi", usage=None))
    outcome = fleet.run("local")
    assert (outcome.status, outcome.cost_micros) == ("succeeded", 0)


PAID = {"api": "openai-chat", "base_url": "http://127.0.0.1:9/v1"}


@pytest.mark.parametrize(
    ("model", "cure"),
    [
        (Model("unheard-of", auth="paid"), r'\[providers\.paid\].*prices\."unheard-of"'),
        (Model("unheard-of", auth="paid", max_call_cost_micros=CENT), "no price is known"),
        (Model("known", auth="paid", max_call_cost_micros=0), "max_call_cost_micros: 0 would"),
    ],
)
def test_a_model_that_no_budget_could_hold_is_refused_as_it_loads(model, cure):
    settings = Settings(providers={"paid": PAID | {"prices": {"known": {"input": 1, "output": 1}}}})
    for options in ({"model": model}, {"fallbacks": [model]}):
        with pytest.raises(StepwellError, match=f"INVALID_CONFIG: agent 'mine'.*{cure}"):
            LoadedAgent(agent("mine", **options), settings)


@pytest.mark.parametrize(
    ("asked", "status", "cost", "unconfirmed"),
    [
        (call("search"), "succeeded", CEILING, 0),
        (call("search", reports=[0]), "succeeded", 0, 0),
        (call("search", reports=[CENT, 2 * CENT]), "succeeded", 3 * CENT, 0),
        (call("search", reports=[CEILING, 1]), "blocked", CEILING + 1, 0),
        (call("search", reports=[-1]), "succeeded", CEILING, CEILING),
        (call("search", then="refuse"), "succeeded", CEILING, 0),
        (call("search", reports=[CENT], then="refuse"), "succeeded", CENT, 0),
        (call("search", then="raise"), "succeeded", CEILING, CEILING),
        (call("search", reports="invalid"), "succeeded", 0, 0),
        (call("brief", reports=[CENT], then="hang"), "succeeded", CEILING, CEILING),
        (call("brief", reports=[2 * CEILING], then="hang"), "blocked", 2 * CEILING, 0),
        (call("again", then="raise"), "outcome_unknown", 3 * CEILING, 3 * CEILING),
        (call("search", reports=[MAX_MICROS] * 10_000), "blocked", MAX_MICROS, 0),
    ],
)
def test_a_tool_is_charged_what_it_reports_or_else_its_ceiling(
    fleet, asked, status, cost, unconfirmed
):
    budget = new_budget(fleet, usd(1))
    outcome = fleet.run("shopper", plan(asked), budgets=[budget])
    assert outcome.status == status
    assert (outcome.cost_micros, outcome.unconfirmed_micros) == (cost, unconfirmed)
    assert balance(fleet, budget) == (cost, 0)


def test_a_tool_with_no_ceiling_cannot_report_a_cost(fleet):
    run = fleet.submit("shopper", plan(call("gratis", reports=[CENT])))
    assert run.result(PATIENCE).cost_micros == 0
    assert "max_call_cost_micros above 0" in results_in(run)[0]


@pytest.mark.parametrize(
    ("limits", "words"),
    [(None, "nothing caps"), (Limits(max_cost_micros=2 * CEILING - 1), "may cost up to $0.20")],
)
def test_no_call_runs_of_a_batch_that_cannot_be_paid_for(fleet, limits, words):
    batch = [call("gratis"), call("search"), call("search")]
    run = fleet.submit("shopper", plan(batch), limits=limits)
    error = run.result(PATIENCE).error
    assert (error.code, words in error.message) == ("BUDGET_EXCEEDED", True)
    assert fleet.ledger("spent", run) == []


def test_a_tool_waits_for_another_runs_call_to_settle(fleet):
    budget = new_budget(fleet, CEILING + CENT)
    ahead = fleet.submit(
        "shopper", plan(call("search", reports=[0], then=budget)), budgets=[budget]
    )
    fleet.wait_for_entries("spent", ahead)
    behind = fleet.submit("shopper", plan(call("search")), budgets=[budget])
    wait_for(lambda: behind.status() == "waiting")
    fleet.release(budget)
    assert behind.result(PATIENCE).status == "succeeded"
    assert balance(fleet, budget) == (CEILING, 0)


def test_a_call_that_awaits_approval_holds_no_money_and_may_find_it_gone(fleet):
    budget = new_budget(fleet, CEILING)
    unapproved = fleet.submit("shopper", plan(call("buy")), budgets=[budget])
    (approval,) = fleet.approvals(unapproved)
    assert fleet.run("shopper", plan(call("search")), budgets=[budget]).status == "succeeded"
    fleet.client.approvals.approve(approval.id, actor="ana")
    assert unapproved.result(PATIENCE).error.code == "BUDGET_EXCEEDED"
    assert fleet.ledger("spent", unapproved) == []


@pytest.mark.parametrize(("finish", "tokens"), [("stop", 5), ("stop", 0), ("content_filter", 5)])
def test_the_cost_that_a_provider_reports_is_what_is_charged(fleet, provider, finish, tokens):
    budget = new_budget(fleet, usd(1))
    choice = {"message": {"content": "hi"}, "finish_reason": finish}
    usage = {"prompt_tokens": tokens, "completion_tokens": tokens, "cost": 0.000321}
    provider.script("fixed", body({"choices": [choice], "usage": usage}))
    outcome = fleet.run("fixed", budgets=[budget])
    assert (outcome.cost_micros, outcome.unconfirmed_micros) == (321, 0)
    assert balance(fleet, budget) == (321, 0)
