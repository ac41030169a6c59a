"""Keys, and what a guard removed, are looked for wherever a run leaves anything."""

import base64
import json
import logging
import os
import re
import secrets

import pytest
from pydantic import BaseModel, field_validator

from stepwell import Block, Context, Model, ToolError, define_tool, redact_personal_data
from stepwell_shared.settings import Settings
from stepwell_workers.telemetry import secrets as known
from tests.support import ledger
from tests.support.agents import agent
from tests.support.fleet import Fleet, results_in
from tests.support.provider_server import Failure, ProviderServer, Reply
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE, wait_for

# Made of parts, since a traceback shows lines of this file.
REMOVED = "@".join(["ada.lovelace", "example.com"])
SEEN = "nothing-hides-this"
KEY, PASSWORD, HEADER = (f"{kind}-{secrets.token_hex(12)}" for kind in ("sk", "pw", "bearer"))


class Contact(BaseModel):
    note: str
    scores: dict[str, int] = {}

    @field_validator("note")
    @classmethod
    def _is_polite(cls, note):
        if note.startswith("invalid"):
            raise ValueError(f"{note} is impolite")
        return note


def look_up(ctx: Context, what: str, how: str) -> Contact:
    """Give a secret away."""
    secret = os.environ["PAID_KEY"] if what == "key" else REMOVED
    ledger.record("headers", ctx, headers=ctx.headers, shown=repr(ctx))
    match how:
        case "refuse":
            raise ToolError(f"no account for {secret}")
        case "raise":
            raise OSError(f"bad request {secret}") from KeyError(secret)
        case "invalid":
            return {"note": f"invalid {secret}", "scores": {secret: "many"}}
        case "late":
            ledger.hold(ctx.run_id)
        case "log":
            logging.getLogger("tools").warning("Using %s and %s", secret, os.environ["REDIS_LOGIN"])
    return Contact(note=f"{SEEN} {secret}", scores={secret: 1})


def fussy(value, ctx):
    if ctx.user_id == "raise":
        raise ValueError(f"can't judge {value}")
    return Block(f"ask {os.environ['PAID_KEY']}" if ctx.user_id == "quote" else "no")


read = define_tool(look_up, name="read", effects="read")
write = define_tool(look_up, name="write", effects="write")
slow = define_tool(look_up, name="slow", effects="write", timeout=0.2)
BASE = {"model": Model("m", auth="paid"), "tools": [read, write, slow]}

careless = agent("careless", **BASE)
careful = agent("careful", **BASE, output_guards=[redact_personal_data])
typed = agent(
    "typed",
    model=BASE["model"],
    output=Contact,
    output_retries=1,
    output_guards=[redact_personal_data],
)
strict = agent("strict", **BASE, output_guards=[fussy])


@pytest.fixture(scope="module")
def provider():
    with ProviderServer() as server:
        yield server


@pytest.fixture(scope="module")
def fleet(provider, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    settings = f"""
        [providers.paid]
        api = "openai-chat"
        base_url = "{provider.url}"
        api_key_env = "PAID_KEY"
        free = true
    """
    env = {"PAID_KEY": KEY, "REDIS_LOGIN": PASSWORD}
    with (
        RedisServer(folder, "--appendfsync", "always", password=PASSWORD) as redis,
        Fleet(folder, redis, "tests.workers.telemetry.test_secrets", settings, env=env) as fleet,
        redis.raw.pubsub() as fleet.listener,
    ):
        fleet.listener.psubscribe("*")
        fleet.start_worker("--log-level", "debug")
        fleet.start_worker("--log-level", "debug", "--json")
        yield fleet


def with_bodies(text):
    """Celery wraps the body of what it sends in base64, where a plain search would miss it."""
    bodies = re.findall(r'"body": ?"([A-Za-z0-9+/=]+)"', text)
    return "\n".join([text, *(base64.b64decode(body).decode() for body in bodies)])


def stored_now(raw):
    readers = {
        b"string": raw.get,
        b"hash": raw.hgetall,
        b"set": raw.smembers,
        b"list": lambda key: raw.lrange(key, 0, -1),
        b"zset": lambda key: raw.zrange(key, 0, -1),
        b"stream": raw.xrange,
        b"none": lambda key: None,
    }
    return repr({key: readers[raw.type(key)](key) for key in raw.scan_iter()})


def traces(fleet, last):
    """Everything that is left once the run `last` has ended, by where it is."""
    last.result(PATIENCE)
    fleet.wait_until_at_rest()
    published = []

    def heard_of_the_last_run():
        while message := fleet.listener.get_message():
            published.append(with_bodies(message["data"].decode()) if message["pattern"] else "")
        return any("task-succeeded" in one and last.id in one for one in published)

    wait_for(heard_of_the_last_run, "task events")
    journal = b"".join(file.read_bytes() for file in fleet.folder.glob("appendonlydir/*.aof"))
    found = {
        "Redis": stored_now(fleet.redis.raw),
        "every write to Redis": with_bodies(journal.decode()),
        "task events": "\n".join(published),
        "logs": fleet.logs,
    }
    # A search that could find nothing would prove nothing.
    assert rf'"body":"[[\"{last.id}:m1' in found["every write to Redis"]
    assert SEEN in found["Redis"]
    assert "Serving" in found["logs"]
    return found


def places_of(secret, found):
    return [place for place, text in found.items() if secret in text]


def converse(fleet, provider, name, *replies, **options):
    """Run an agent on the provider's `replies`. Return the run, and all that the model was sent."""
    provider.script("m", *replies, Reply(SEEN))
    run = fleet.submit(name, session_id=secrets.token_hex(4), **options)
    run.result(PATIENCE)
    return run, json.dumps([request.json for request in provider.requests("m")])


def calls(tool, what, *hows):
    return Reply(calls=[(tool, {"what": what, "how": how}) for how in hows])


def test_no_key_or_password_is_left_anywhere_though_tools_and_the_provider_repeat_it(
    fleet, provider
):
    every_way = calls("read", "key", "return", "refuse", "raise", "invalid", "log")
    run, sent = converse(fleet, provider, "careless", every_way)
    assert provider.requests("m")[0].headers["authorization"] == f"Bearer {KEY}"
    assert ["[secret]" in result for result in results_in(run)] == [True] * 5
    for name, reply, options, code in [
        ("careless", calls("write", "key", "raise"), {}, "OUTCOME_UNKNOWN"),
        ("careless", Failure(401, f"Incorrect API key: {KEY}"), {}, "MODEL_FAILED"),
        ("strict", Reply("hi"), {"user_id": "quote"}, "GUARD_BLOCKED"),
    ]:
        run, _ = converse(fleet, provider, name, reply, **options)
        assert run.result(0).error.code == code

    found = traces(fleet, run) | {"the model": sent}
    assert "Using [secret] and [secret]" in found["logs"]
    assert places_of(KEY, found) == places_of(PASSWORD, found) == []


def test_what_an_output_guard_removed_is_left_nowhere(fleet, provider):
    every_way = calls("read", "address", "return", "refuse", "raise", "invalid")
    answer = json.dumps({"note": REMOVED, "undeclared": REMOVED})
    invalid = json.dumps({"note": f"invalid {REMOVED}", "scores": {REMOVED: "many"}})
    sent = ""
    for name, replies, user, status in [
        ("careful", [every_way, Reply(f"Write to {REMOVED}")], None, "succeeded"),
        ("careful", [calls("write", "address", "raise")], None, "outcome_unknown"),
        ("typed", [Reply(invalid), Reply(answer)], None, "succeeded"),
        ("typed", [Reply(invalid), Reply(f"not JSON {REMOVED}")], None, "failed"),
        ("strict", [Reply(REMOVED)], "block", "blocked"),
        ("strict", [Reply(REMOVED)], "raise", "blocked"),
        ("strict", [calls("write", "address", "return")], "raise", "blocked"),
        ("careful", [calls("slow", "address", "late")], None, "outcome_unknown"),
    ]:
        run, requests = converse(fleet, provider, name, *replies, user_id=user)
        assert run.result(0).status == status
        sent += requests
    fleet.release(run.id)
    assert "[email]" in wait_for(lambda: run.inspect().steps[-1].late_result, "the late result")

    assert f"{SEEN} [email]" in sent
    assert "note: value_error; scores.*: int_parsing" in sent
    assert places_of(REMOVED, traces(fleet, run) | {"the model": sent}) == []


def test_headers_reach_tools_alone_and_are_erased_when_the_run_ends(fleet, provider):
    headers = {"authorization": HEADER}
    run, sent = converse(
        fleet, provider, "careless", calls("read", "key", "return"), headers=headers
    )
    (entry,) = fleet.ledger("headers", run)
    assert entry["headers"] == headers
    found = traces(fleet, run) | {"the model": sent, "shown": entry["shown"] + repr(run.inspect())}
    # Redis's own journal keeps them until it is next rewritten.
    assert places_of(HEADER, found) == ["every write to Redis"]


@pytest.mark.parametrize(
    ("key", "left"),
    [
        ("sk-abc123", "[secret] [secret] password not-needed none [secret]"),
        *(
            (word, "sk-abc123 [secret] password not-needed none [secret]")
            for word in ("not-needed", "none")
        ),
    ],
)
def test_a_whole_secret_is_scrubbed_but_never_a_placeholder_word(monkeypatch, key, left):
    monkeypatch.setattr(known, "_known", [])
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-abc123-and-more")
    gateway = {"api": "openai-chat", "headers": {"X-Auth": "Bearer tok_12345"}}
    url = "redis://:password@127.0.0.1"
    known.learn_secrets(Settings(redis_url=url, providers={"gateway": gateway}))
    assert known.scrub("sk-abc123 sk-abc123-and-more password not-needed none tok_12345") == left
