"""Instructions, models and tools that functions settle for each run, on real workers."""

import json
import os
import re
import threading
from pathlib import Path

import pytest

from stepwell import (
    CallFailed,
    Compact,
    Context,
    Flow,
    Limits,
    Memory,
    Model,
    define_agent,
    define_tool,
    define_workflow,
)
from stepwell.testing import scripted_model
from tests.support import ledger
from tests.support.agents import agent, call, obey, plan
from tests.support.provider_agents import (
    EVERY_API,
    attempts,
    provider_table,
)
from tests.support.provider_server import APIS, Failure, Reply
from tests.support.waiting import PATIENCE, wait_for

SETTINGS = (
    EVERY_API
    + provider_table("one", more="free = true\nmax_concurrency = 1\nrequests_per_minute = 900")
    + provider_table("paid", more="prices.priced = { input = 1, output = 1 }")
    + provider_table("unset", more='free = true\napi_key_env = "NO_SUCH_VARIABLE"')
)


def key_of(tenant):
    return f"sk-{tenant[::-1]}-Zq81{tenant}7Xw-Ky55"


def is_set(flag, ctx):
    return Path(os.environ[ledger.FOLDER], f"released-{flag}-{ctx.tenant}").exists()


@define_tool(effects="read")
def ping() -> str:
    """Answer."""
    return "pong"


def write_instructions(ctx):
    ledger.record("instructed", ctx)
    return f"Serve {ctx.tenant}, take {len(ledger.entries('instructed', ctx.run_id))}."


async def write_later(ctx):
    return f"Second {write_instructions(ctx)}"


def written(name, instructions, **options):
    options = {"model": "written", "auth": "via-openai-chat"} | options
    return define_agent(name=name, description="Is.", instructions=instructions, **options)


first = written("first", write_instructions, tools=[ping], handoffs=["second"])
second = written("second", write_later, handoffs=["first"])
BAD_INSTRUCTIONS = {
    "raises": (lambda ctx: {}[key_of("acme")], "raised KeyError. See the worker's log."),
    "none": (lambda ctx: None, "returned a NoneType"),
    "empty": (lambda ctx: " ", "returned empty text"),
    "long": (lambda ctx: "x" * 2_000_000, "wrote over 1,048,576 bytes"),
}
badly_written = written("badly-written", lambda ctx: BAD_INSTRUCTIONS[ctx.tenant][0](ctx))


async def by_tags(ctx):
    key = key_of(ctx.tenant) if ctx.tenant else None
    return Model(ctx.tags["model"], auth=ctx.tags["auth"], api_key=key)


def spare(ctx):
    return Model("spare", auth="via-anthropic", api_key=key_of(f"{ctx.tenant}2"))


chosen = agent("chosen", model=by_tags, tools=[ping])
backed = agent("backed", model=by_tags, fallbacks=[spare])
by_id = agent("by-id", model=lambda ctx: ctx.tenant, auth="via-openai-chat")
compact = Compact(at_tokens=1, keep_turns=0, model="small")
brief = agent("brief", model=by_tags, memory=Memory(compact=compact))
BAD_MODELS = {
    "raises": (lambda: int(key_of("acme")), "raised ValueError"),
    "slow": (lambda: threading.Event().wait(8), "took over 5 s"),
    "none": (lambda: None, "it returned a NoneType"),
    "bare-id": (lambda: "big", "return Model(id, auth=...)"),
    "no-alias": (lambda: Model("m", auth="nowhere"), "there is no provider 'nowhere'"),
    "no-price": (lambda: Model("m", auth="paid", api_key=key_of("acme")), "no price is known"),
    "no-key": (lambda: Model("m", auth="unset"), "NO_SUCH_VARIABLE is not set"),
    "empty-key": (lambda: Model("m", auth="one", api_key=""), "api_key: give the key"),
    "bad-key": (lambda: Model("m", auth="one", api_key=key_of("acme") + "\nx: y"), "api_key: give"),
}
badly_chosen = agent("badly-chosen", model=lambda ctx: BAD_MODELS[ctx.tenant][0]())
adapted = agent("adapted", model=lambda ctx: scripted_model([f"For {ctx.tenant}."]))


async def is_pro(ctx):
    if ctx.tenant == "broken":
        raise LookupError
    return ctx.tenant != "basic" and not is_set("downgraded", ctx)


@define_tool(effects="write", available=is_pro, needs_approval=lambda call: call.asks)
def export(ctx: Context, asks: bool = False) -> str:
    """Export."""
    ledger.record("exported", ctx)
    return "exported"


@define_tool(effects="write", idempotent=True, available=is_pro)
def wobble(ctx: Context) -> str:
    """Take effect, lose the plan, and give no result."""
    Path(os.environ[ledger.FOLDER], f"released-downgraded-{ctx.tenant}").touch()
    raise OSError


def look_and_obey(request):
    ledger.record("offered", tools=[tool.name for tool in request.tools])
    return obey(request)


planned = agent("planned", [look_and_obey] * 9, tools=[ping, export, wobble])


@define_workflow(tools=[export])
async def exporting(flow: Flow) -> str:
    """Export, or say why not."""
    try:
        return await flow.call(export)
    except CallFailed as error:
        return str(error)


def submit(fleet, tenant, model, auth="via-openai-chat", agent="chosen", **options):
    return fleet.submit(agent, tenant=tenant, tags={"model": model, "auth": auth}, **options)


def key_sent(request):
    return request.headers.get("x-api-key") or request.headers["authorization"].split()[1]


def expiries(fleet, pattern):
    names = filter(re.compile(pattern).fullmatch, fleet.keys())
    return [fleet.redis.raw.pttl(f"{fleet.namespace}:{name}") for name in names]


def dump(fleet):
    """Every key and value, of whatever type, as Redis would save it without compression."""
    redis = fleet.redis.raw
    redis.config_set("rdbcompression", "no")
    try:
        names = list(redis.scan_iter(f"{fleet.namespace}:*", count=10_000))
        return b"".join(name + (redis.dump(name) or b"") for name in names).decode("latin-1")
    finally:
        redis.config_set("rdbcompression", "yes")


def prompts(provider):
    return [request.messages[0]["content"] for request in provider.requests("written")]


def test_instructions_are_written_once_for_each_agent_of_a_run(fleet, provider):
    tools = ("ping", "transfer_to_second", "transfer_to_first")
    provider.script("written", Failure(500), *(Reply(calls=[(t, {})]) for t in tools), Reply("ok"))
    assert fleet.run("first", tenant="acme").output == "ok"
    own, other = "Serve acme, take 1.", "Second Serve acme, take 2."
    assert prompts(provider) == [own, own, own, other, own]


def test_a_turn_a_resume_and_a_fork_each_get_their_own_instructions(fleet, provider):
    provider.script("written", Reply(calls=[("ping", {})]), Failure(400), Reply("ok"))
    failed = fleet.submit("first", session_id="s")
    assert failed.result(PATIENCE).status == "failed"
    runs = [failed]
    for start in (failed.resume, lambda: failed.fork("m2")):
        runs.append(start())
        assert runs[-1].result(PATIENCE).output == "ok"
    runs.append(fleet.submit("first", session_id="s"))
    assert runs[-1].result(PATIENCE).output == "ok"
    assert [len(fleet.ledger("instructed", run)) for run in runs] == [1, 1, 1, 1]


@pytest.mark.parametrize("fault", BAD_INSTRUCTIONS)
def test_instructions_that_cannot_be_written_fail_their_run_and_say_why(fleet, fault):
    error = fleet.run("badly-written", tenant=fault).error
    assert error.code == ("LIMIT_EXCEEDED" if fault == "long" else "INVALID_CONFIG")
    why = BAD_INSTRUCTIONS[fault][1]
    assert f"the instructions function of agent 'badly-written' {why}" in error.message


@pytest.mark.parametrize("auth", [*(f"via-{api}" for api in APIS), "unset"])
def test_each_tenant_s_calls_carry_its_own_key(fleet, provider, auth):
    provider.script("keyed", lambda seen: Reply("ok") if seen.turn else Reply(calls=[("ping", {})]))
    for tenant in ("acme", "bolt"):
        outcome = submit(fleet, tenant, "keyed", auth).result(PATIENCE)
        assert outcome.output == "ok", outcome.error.message
    sent = [key_sent(request) for request in provider.requests("keyed")]
    assert sent == [key_of("acme")] * 2 + [key_of("bolt")] * 2


def test_a_function_may_return_an_id_or_an_adapter(fleet, provider):
    provider.script("acme", Reply("by id"))
    assert fleet.run("by-id", tenant="acme").output == "by id"
    assert fleet.run("adapted", tenant="acme").output == "For acme."


def test_a_model_that_cannot_be_chosen_fails_only_its_run_and_says_why(fleet):
    runs = {fault: fleet.submit("badly-chosen", tenant=fault) for fault in BAD_MODELS}
    for fault, run in runs.items():
        error = run.result(PATIENCE).error
        assert error.code == "INVALID_CONFIG"
        assert error.message.startswith("the model function of agent 'badly-chosen'")
        assert BAD_MODELS[fault][1] in error.message
    assert fleet.run("adapted").status == "succeeded"


def test_a_chosen_model_needs_its_permission_and_a_cap_and_is_charged(fleet, provider):
    provider.script("priced", Reply("ok"))

    def outcome(**options):
        return submit(fleet, "acme", "priced", "paid", **options).result(PATIENCE)

    assert "'model:paid'" in outcome(permissions=["model:one"]).error.message
    assert outcome().error.code == "BUDGET_EXCEEDED"
    assert outcome(limits=Limits(max_cost_micros=10)).error.code == "BUDGET_EXCEEDED"
    assert not provider.requests("priced")
    assert outcome(limits=Limits(max_cost_micros=10**6)).cost_micros > 0


def test_each_key_has_a_rate_limit_of_its_own(fleet, provider):
    answer = threading.Event()
    provider.script("held", Reply("ok", wait=answer))
    runs = [submit(fleet, tenant, "held", "one") for tenant in ("acme", "bolt", None)]
    provider.wait_for("held", 3)
    runs.append(submit(fleet, "acme", "held", "one"))
    [why] = wait_for(lambda: runs[-1].inspect().held_up_by, "a wait for acme's permit")
    assert why == "a permit under the limits of providers.one, counted for this run's api_key"
    gates = expiries(fleet, r"gate:one@\w+(:slots|:starts)?")
    assert len(gates) == 6
    assert min(gates) > 0
    answer.set()
    assert {run.result(PATIENCE).output for run in runs} == {"ok"}
    wait_for(lambda: -1 not in expiries(fleet, ".*gate:one@.*"), "all that lasts for ever to go")


def test_one_tenant_s_dead_key_opens_no_other_s_breaker(fleet, provider):
    dead = key_of("dead")
    provider.script("shared", lambda seen: Failure(503) if key_sent(seen) == dead else Reply("ok"))
    provider.script("spare", Reply("spare"))
    tried = [submit(fleet, "dead", "shared", agent="backed")]
    assert attempts(tried[0]) == [("shared", "unavailable")] * 3 + [("spare", "completed")]
    assert attempts(submit(fleet, "acme", "shared", agent="backed")) == [("shared", "completed")]
    assert attempts(submit(fleet, "dead", "shared", agent="backed")) == [("spare", "completed")]
    assert {key_sent(request) for request in provider.requests("spare")} == {key_of("dead2")}
    [breaker] = expiries(fleet, "breaker:.*:shared")
    assert breaker > 0


def test_a_summarizer_that_an_id_names_uses_the_run_s_provider_and_key(fleet, provider):
    provider.script("talker", Reply("ok"))
    provider.script("small", Reply("So far."))
    for _ in range(2):
        run = submit(fleet, "acme", "talker", "via-anthropic", "brief", session_id="long")
        assert run.result(PATIENCE).output == "ok"
    [request] = provider.requests("small")
    assert (request.api, key_sent(request)) == ("anthropic", key_of("acme"))


def test_a_key_is_nowhere_in_redis_or_the_logs_though_providers_and_errors_quote_it(
    fleet, provider
):
    key, answer = key_of("acme"), threading.Event()
    quoted = f"Incorrect API key {key}, or {key[:7]}***{key[-4:]}"
    provider.script("leaky", Failure(500, quoted), Failure(401, quoted))
    provider.script("held", Reply("ok", wait=answer))
    refused = submit(fleet, "acme", "leaky", "one")
    assert "Check the api_key" in refused.result(PATIENCE).error.message
    for fault in ("raises", "no-price", "bad-key"):
        assert fleet.run("badly-chosen", tenant=fault).status == "failed"
    assert fleet.run("badly-written", tenant="raises").status == "failed"
    under_way = [submit(fleet, "acme", "held", "one") for _ in range(2)]
    provider.wait_for("held")
    wait_for(lambda: any(run.inspect().held_up_by for run in under_way), "a waiter")

    stored = dump(fleet)
    answer.set()
    assert {run.result(PATIENCE).output for run in under_way} == {"ok"}
    for written in (stored, fleet.logs):
        assert "Incorrect API key [key]" in written
        assert not any(key[at : at + 8] in written for at in range(len(key) - 7))


def test_the_catalogue_says_what_only_a_run_can_tell(fleet):
    known = {one.name: one for one in fleet.client.agents.list()}
    assert known["backed"].models == ("(chosen by run)",) * 2
    assert (known["backed"].grants, known["by-id"].grants) == ((), ("model:via-openai-chat",))
    assert [tool.is_conditional for tool in known["planned"].tools] == [False, True, True]


@pytest.mark.parametrize(
    ("tenant", "result"),
    [
        ("pro", "exported"),
        ("basic", "Tool 'export' is not available in this run."),
        ("broken", "the available predicate of tool 'export' raised LookupError"),
    ],
)
def test_a_tool_is_offered_and_called_only_where_it_is_available(fleet, tenant, result):
    run = fleet.submit("planned", plan([call("export"), call("exports")]), tenant=tenant)
    given, misspelt = json.loads(run.result(PATIENCE).output)
    is_open = tenant == "pro"
    assert result in given
    assert ("'export'" in misspelt) == is_open
    assert fleet.ledger("offered")[-1]["tools"] == ["ping", "export", "wobble"][: 1 + 2 * is_open]
    assert len(fleet.ledger("exported", run)) == is_open
    assert result in fleet.run("exporting", {}, tenant=tenant).output


def test_an_approved_call_is_refused_if_its_tool_is_no_longer_available(fleet):
    run = fleet.submit("planned", plan(call("export", asks=True)), tenant="leaving")
    [approval] = fleet.approvals(run)
    fleet.release("downgraded-leaving")
    fleet.client.approvals.approve(approval.id, actor="ana")
    assert "is not available" in run.result(PATIENCE).output
    assert not fleet.ledger("exported", run)
    assert fleet.ledger("offered")[-1]["tools"] == ["ping"]


def test_a_call_that_may_have_taken_effect_is_not_reported_as_refused(fleet):
    assert fleet.run("planned", plan(call("wobble")), tenant="odd").status == "outcome_unknown"
