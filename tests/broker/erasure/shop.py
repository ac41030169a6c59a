"""Agents that store a person's words in every way there is, and a person who uses them all."""

import re
import secrets
from types import SimpleNamespace

from stepwell import Compact, Context, File, Flow, Memory, Wait, define_tool, define_workflow
from stepwell.testing import scripted_model
from stepwell_broker.files.allowances import use_allowance
from stepwell_broker.files.uploads import upload_for
from stepwell_broker.tenants.tied import tied_tenant
from tests.support import ledger
from tests.support.agents import agent, call, obey, plan
from tests.support.waiting import PATIENCE, awaited_by, wait_for

LIMITS = "[limits]\nmax_cost_micros = 100_000\n"


@define_tool(effects="write", needs_approval=True)
def refund(note: str) -> str:
    """Refund."""
    return f"refunded {note}"


@define_tool(effects="read")
def draw(words: str) -> File:
    """Make a file."""
    return File(f"drawn {words}".encode(), f"{words}.txt")


@define_tool(effects="read")
def listen(topic: str) -> Wait:
    """Wait for news."""
    return Wait(topic=topic)


@define_tool(effects="write")
def wire(ctx: Context, note: str) -> str:
    """Begin a write, and break once the test says so."""
    ledger.record("wire", ctx)
    ledger.hold(ctx.run_id)
    raise ConnectionError(note)


@define_tool(effects="read")
def dawdle(ctx: Context) -> str:
    """Take until the test says so."""
    ledger.record("dawdle", ctx)
    ledger.hold(ctx.run_id)
    return "done"


def count_markers(request):
    if request.messages[-1].content == "dawdle":
        return call("dawdle")
    return str(sum("mark" in one.content for one in request.messages))


def summarize(request):
    [asked] = request.messages
    if held := re.search(r"hold-(\w+)", asked.content):
        ledger.record(held[1])
        ledger.hold(held[1])
    return "So far: " + " ".join(sorted({*re.findall(r"mark\w+", asked.content)}))


def priced(name, **options):
    model = scripted_model([obey] * 30, id=name, cost_micros=10)
    return agent(name, model=model, tools=[refund, draw, listen, wire], **options)


junior = priced("junior")
clerk = priced("clerk", agents=["junior"])
personal = priced("personal", memory=Memory(scope="user", ttl=3600))
_compact = Compact(at_tokens=10**6, keep_turns=1, model=scripted_model([summarize], id="short"))
room = agent("room", ["Noted."] * 99, memory=Memory(compact=_compact, max_session_messages=6))
hall = agent("hall", [count_markers] * 9, memory=Memory(), tools=[dawdle])


@define_workflow(description="Draws.", tools=[draw])
async def sketch(flow: Flow, words: str) -> str:
    await flow.call(draw, words=words)
    return words


def marker():
    return f"mark{secrets.token_hex(6)}"


def ended(run):
    assert run.result(PATIENCE).status == "succeeded", run.result()
    return run


def a_life(fleet, client, word, user, tenant=None):
    """Store `word` everywhere for a user: 9 runs, 2 of them live, and 5 files."""
    own = {"user_id": user, "tenant": tenant, "tags": {"about": word}}
    asked = plan(
        call("agent_junior", prompt=plan(call("refund", note=word))), call("draw", words=word)
    )
    tree = client.submit(
        "clerk", asked, idempotency_key=word, batch=word, headers={"h": word}, **own
    )
    client.approvals.approve(fleet.approvals(tree)[0].id, actor="staff", reason=word)
    file = File(f"sent {word}".encode(), f"{word}.txt")
    turn = ended(client.submit("personal", word, session_id=word, files=[file], **own))
    fork = ended(turn.fork("m1"))
    flow = ended(client.submit("sketch", {"words": f"{word}s"}, **own))
    listener = client.submit("clerk", plan(call("listen", topic=word)), **own)
    wait_for(lambda: awaited_by(listener))
    with client.audit.acting_as(user):
        listener.cancel()
    listener.result(PATIENCE)
    resumed = listener.resume()
    wait_for(lambda: awaited_by(resumed))
    client.notify(word, {"first": word}, tenant=tenant)
    ended(resumed)
    client.notify(word, {"late": word}, tenant=tenant)
    waiting = client.submit("personal", plan(call("refund", note=word)), session_id=word, **own)
    fleet.approvals(waiting)
    queued = client.submit("personal", word, session_id=word, **own)
    client.schedules.set(word, "clerk", word, every=9999, **own)
    before = tied_tenant.set(tenant)
    for content in ("unsent", "also unsent"):
        upload_for(client._store, f"end-user:{user}", File(f"{content} {word}".encode(), word))
    tied_tenant.reset(before)
    use_allowance(client._store, f"end-user:{user}", 1, 10, tenant)
    done = [ended(tree), fork, turn, flow, resumed, listener]
    return SimpleNamespace(done=done, live=[waiting, queued], asked=asked)


A_LIFE = {"runs": 9, "cancelled": 2, "sessions": 1, "files": 5, "schedules": 1, "notifications": 1}
