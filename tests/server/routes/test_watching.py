"""What the API gives an operator to find runs and sessions by, and to see what holds them up."""

from tests.server.agents import refund_of
from tests.server.deployment import refusal
from tests.support.agents import call, plan
from tests.support.waiting import wait_for


def test_a_run_is_found_by_its_short_id_whatever_its_status(api):
    for run in (api.finished("parrot"), api.waiting("clerk", refund_of(1))[0]):
        assert [one["id"] for one in api.read(f"/v1/short-ids/{run.id[:12]}")["items"]] == [run.id]
    assert api.read(f"/v1/short-ids/run_{'0' * 20}")["items"] == []
    assert refusal(api.get("/v1/short-ids/run_"))[0] == 422


def test_the_list_counts_a_live_childs_cost_as_the_page_does(api):
    task = plan(call("agent_metered", prompt=plan(call("costly", name="counted"))))
    root = api.submit("broker", task, limits={"max_cost_micros": 1_000_000})
    wait_for(lambda: root.inspect().cost_micros, "the child to spend")
    listed, page = api.read("/v1/runs", agent="broker")["items"][0], api.read(f"/v1/runs/{root.id}")
    assert listed["cost_micros"] == 1500 and listed.items() <= page.items()
    api.fleet.release("counted")


def test_a_run_names_the_queue_that_it_needs(api):
    run = api.submit("clerk", plan(call("elsewhere")))
    wait_for(lambda: api.read(f"/v1/runs/{run.id}")["queues"] == ["unserved"], "the tool's step")
    assert api.waiting("clerk", refund_of(1))[0].inspect().queues == ()
    agents = [agent["name"] for agent in api.read("/v1/agents")["items"]]
    assert api.read("/v1/fleet")["served_agents"] == agents


def test_a_budget_with_money_left_is_known_to_refuse_until_it_is_raised(api):
    name = "it's tight"
    api.put(f"/v1/budgets/{name}", json={"limit_micros": 3000})
    api.finished("metered", budgets=[name])
    assert name not in api.read("/v1/budgets")["refusals"]
    refused = api.finished("metered", budgets=[name])
    told = api.read("/v1/budgets")["refusals"][name]
    assert told == {"run_id": refused.id, "ceiling_micros": 2000}
    api.put(f"/v1/budgets/{name}", json={"limit_micros": 3500})
    assert name not in api.read("/v1/budgets")["refusals"]


def test_sessions_are_listed_across_agents_and_users_with_their_real_owners(api):
    def recent(**filters):
        page = api.read("/v1/recent-sessions", limit=3, **filters)
        return [(one["agent"], one["user_id"], one["id"]) for one in page["items"]]

    anas, shared, bens = ("team/chat", "a:na", "s"), ("clerk", None, "s"), ("team/chat", "ben", "s")
    for agent, user, id in (anas, shared, bens, anas):
        api.finished(agent, session_id=id, user_id=user or "ben")
    assert recent() == [anas, bens, shared]
    assert recent(agent="team/chat")[:2] == [anas, bens] and recent(user_id="a:na") == [anas]
    assert api.read("/v1/sessions/s", agent="team/chat", user_id="ben")["owner"] == "ben"

    live, _ = api.waiting("clerk", refund_of(1), session_id="s")
    page = api.read("/v1/sessions/s", agent="clerk", user_id="ben")
    assert (page["owner"], page["live_turns"]) == (None, [live.id])
    api.delete("/v1/sessions/s", params={"agent": "team/chat", "user_id": "ben"})
    index = api.fleet.redis.raw.zrange(api.fleet.store.keys.recent_sessions, 0, -1)
    assert not any(key.endswith(b":ben:s") for key in index)
