"""The values of `ctx.headers` are looked for wherever users' code could carry them."""

import json
import logging
import os
import reprlib
import secrets
import threading
from contextvars import Context as Variables
from urllib.parse import quote, urlencode

import pytest
from pydantic import BaseModel, SecretStr, TypeAdapter, ValidationError, field_validator

from stepwell import Block, Context, Hooks, Rewrite, ToolError, define_tool
from stepwell_shared.settings import Settings
from stepwell_workers.telemetry import secrets as known
from tests.support import ledger
from tests.support.agents import agent, call, obey, plan
from tests.support.fleet import results_in
from tests.support.waiting import PATIENCE, wait_for

TOKEN = f"Tk{secrets.token_hex(16)}"
HEADERS = {"authorization": f"Bearer {TOKEN}", "language": "en"}
# Where a guard leaves the token for code that is given no context.
stash = {}


def token_of(ctx):
    return ctx.headers["authorization"].split()[1]


def raise_from_a_note(token):
    cause = KeyError("first")
    cause.add_note(f"while using {token}")
    raise ExceptionGroup("several", [OSError(token.encode())]) from cause


def pages(token):
    try:
        yield
    finally:
        raise OSError(f"can't log out {token}")


def fetch(ctx: Context, how: str) -> str:
    """Give the token away."""
    token = token_of(ctx)
    match how:
        case "refuse":
            raise ToolError(f"no entry for {token}")
        case "chain":
            raise_from_a_note(token)
        case "cut":
            raise ToolError("x" * 7980 + token)
        case "log":
            own = logging.getLogger("own")
            own.addHandler(logging.FileHandler(os.path.join(os.environ[ledger.FOLDER], "own.log")))
            own.error("Sent %r", token, exc_info=ValueError(token))
            thread = threading.Thread(target=raise_from_a_note, args=[token])
            thread.start()
            thread.join()
        case "drop":
            next(pages(token))
        case "misformat":
            logging.getLogger("careless").error("Called by %(user)s", dict(ctx.headers))
        case "late":
            ledger.hold(ctx.run_id)
    return f"sent {token} in {ctx.headers['language']}"


async def fetch_async(ctx: Context) -> str:
    """Give the token away."""
    raise ValueError(token_of(ctx))


class Order(BaseModel):
    item: str

    @field_validator("item")
    @classmethod
    def _exists(cls, item):
        raise ValueError(f"not found with {stash['token']}")


@define_tool(effects="read")
def order(order: Order) -> str:
    """Never pass validation."""
    return "ordered"


class Careless:
    id, capabilities, max_call_cost_micros = "careless", frozenset({"tools"}), 0

    def generate(self, request):
        raise ConnectionError(f"bad header {stash['token']}")


def keep(event, ctx):
    stash["token"] = token_of(ctx)


def judge(value, ctx):
    return Block(f"not {token_of(ctx)}") if value == "block" else Rewrite(f"as {token_of(ctx)}")


TOOLS = [
    define_tool(fetch, effects="read"),
    define_tool(fetch, name="slow", effects="write", timeout=0.2),
    define_tool(fetch, name="apart", effects="read", isolation="process"),
    define_tool(fetch_async, effects="read"),
    order,
]
desk = agent("desk", [obey] * 2, tools=TOOLS, hooks=Hooks(before_model_call=keep))
adapted = agent("adapted", model=Careless(), hooks=Hooks(before_model_call=keep))
judged = agent("judged", input_guards=[judge])


def all_that_is_left_of(fleet, agent, input):
    run = fleet.submit(agent, input, headers=HEADERS, session_id=secrets.token_hex(4))
    run.result(PATIENCE)
    report = run.inspect()
    session = list(fleet.client.sessions.messages(agent, report.session_id))
    return run, repr([report, list(run.events()), session]) + fleet.logs


@pytest.mark.parametrize("tool", ["fetch", "apart"])
def test_no_tool_or_validator_carries_a_header_to_a_model_a_log_or_a_report(fleet, tool):
    calls = [call(tool, how=how) for how in ("return", "refuse", "chain", "cut", "log")]
    calls += [call("fetch_async"), call("order", item="tea")]
    run, left = all_that_is_left_of(fleet, "desk", plan(calls))
    own_log = (fleet.folder / "own.log").read_text()
    assert results_in(run)[0] == "sent [secret] in en"
    assert "not found with [secret]" in results_in(run)[-1]
    assert "Sent '[secret]'\nValueError: [secret]" in own_log
    assert "while using [secret]" in fleet.logs.partition("ERROR   Thread")[2]
    assert TOKEN[:12] not in left + own_log


@pytest.mark.parametrize("tool", ["fetch", "apart"])
def test_no_header_is_in_an_error_that_python_would_print_by_itself(fleet, tool):
    before = fleet.logs.count("can't log out [secret]")
    calls = [call(tool, how="drop"), call(tool, how="misformat")]
    _, left = all_that_is_left_of(fleet, "desk", plan(calls))
    assert fleet.logs.count("can't log out [secret]") == before + 1
    assert "Called by %(user)s" in left and TOKEN not in left


@pytest.mark.parametrize(
    ("name", "input", "trace"),
    [
        ("adapted", "go", "bad header [secret]"),
        ("judged", "block", "not [secret]"),
        ("judged", "rewrite", "as [secret]"),
    ],
)
def test_no_adapter_or_guard_carries_a_header_out(fleet, name, input, trace):
    _, left = all_that_is_left_of(fleet, name, input)
    assert trace in left and TOKEN not in left


def test_a_result_that_comes_after_its_step_is_scrubbed_too(fleet):
    run, _ = all_that_is_left_of(fleet, "desk", plan(call("slow", how="late")))
    fleet.release(run.id)
    late = wait_for(lambda: run.inspect().steps[-1].late_result, "the late result")
    assert late == "sent [secret] in en"


def scrubbed(text, headers):
    def in_a_step():
        known.hide_headers(headers)
        return known.scrub(text)

    return Variables().run(in_a_step)


def as_pydantic_shows(value):
    with pytest.raises(ValidationError) as caught:
        TypeAdapter(int).validate_python(value)
    return str(caught.value)


@pytest.mark.parametrize(
    "shown",
    [
        str,
        repr,
        ascii,
        json.dumps,
        quote,
        reprlib.repr,
        as_pydantic_shows,
        lambda value: repr(value.encode()),
        lambda value: repr(value.encode("latin-1")),
        lambda value: repr(f'"{value}"'),
        lambda value: urlencode({"as": value}),
        lambda value: json.dumps(repr(value.encode())),
    ],
)
def test_a_value_is_found_however_a_library_quotes_it(shown):
    value = "QQQQQQQQQQ it's/\u00e9+\\" + "m" * 40 + "ZZZZZZZZZZ\n"
    left = scrubbed(shown(value), {"tenant": value})
    assert "[secret]" in left and "QQ" not in left and "ZZ" not in left


def test_a_long_value_that_python_cut_short_is_found_and_one_that_only_begins_alike_is_left():
    token = secrets.token_hex(150)
    headers, other = {"authorization": f"Bearer {token}"}, f"{token[:150]}-other"
    for value in (token, f"Bearer {token}"):
        with pytest.raises(ValueError, match=token[:150]) as caught:
            int(value)
        assert scrubbed(f"{caught.value}\n{other}", headers).endswith(f"'[secret]\n{other}")


@pytest.mark.parametrize(
    ("headers", "text", "left"),
    [
        ({"language": "en", "stage": "production"}, "sent to production", "sent to production"),
        ({"name": "Ada Lovelace"}, "Ada Lovelace, or Lovelace", "[secret], or Lovelace"),
        ({"x-api-key": "opensesame"}, "say opensesame", "say [secret]"),
        ({"as": "Bearer abc123"}, "Bearer of abc123", "Bearer of [secret]"),
        ({"cookie": "theme=dark; id=A1b2C3d4"}, "dark A1b2C3d4", "dark [secret]"),
        ({"token": "secret", "key": " " * 9}, f"a secret{' ' * 9}", f"a secret{' ' * 9}"),
    ],
)
def test_a_credential_s_parts_are_hidden_and_ordinary_text_is_not(headers, text, left):
    assert scrubbed(text, headers) == left


def test_one_run_s_headers_do_not_change_another_s_results_and_are_forgotten():
    step = Variables()
    step.run(known.hide_headers, HEADERS)
    assert (known.scrub(TOKEN), known.scrub_telemetry(TOKEN)) == (TOKEN, "[secret]")
    step.run(known.hide_headers, {})
    assert known.scrub_telemetry(TOKEN) == TOKEN


@pytest.mark.parametrize(
    "url",
    [
        "redis://127.0.0.1?db=1&password=Pass%2Fword1",
        "redis+sentinel://ana:Pass%2Fword1@127.0.0.1:1,[::1]:2/main",
        "redis+sentinel://127.0.0.1:1,127.0.0.1:2/main?sentinel_password=Pass%2Fword1&db=1",
    ],
)
def test_a_password_is_learnt_from_any_place_in_a_url(monkeypatch, url):
    monkeypatch.setattr(known, "_known", [])
    known.learn_secrets(Settings().model_copy(update={"redis_url": SecretStr(url)}))
    assert known.scrub("Pass/word1 Pass%2Fword1") == "[secret] [secret]"
