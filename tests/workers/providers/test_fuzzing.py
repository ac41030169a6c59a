"""Whatever bytes arrive, in whatever pieces, the result is a storable reply or a ModelError."""

import copy
import json
from itertools import pairwise

import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepwell_shared.definitions.models import Model, ModelError
from stepwell_shared.settings import Provider
from stepwell_workers.providers.http_model import _APIS
from stepwell_workers.providers.transport.bodies import Body
from tests.support.provider_formats import FORMATS
from tests.support.provider_server import Raw, Reply
from tests.workers.providers.wire import HELLO, call, model, request, stored

seeded = settings(
    derandomize=True, max_examples=120, deadline=None, suppress_health_check=list(HealthCheck)
)
texts = st.text(st.characters(codec="utf-8") | st.sampled_from('\r\n\u2028\x85"\\😀'), max_size=20)
junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "a", "\ud83d"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("type"), inner),
    max_leaves=3,
)
FULL = Reply("Hello", [("add", {"a": 1})], reasoning="Hmm")


def events_of(api, reply):
    return [chunk.decode().partition("data: ")[2].strip() for chunk in FORMATS[api].events(reply)]


@seeded
@given(st.lists(texts, max_size=4), texts, st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_where_a_stream_is_split_changes_nothing(api, pieces, argument, newline, data):
    events = events_of(api, Reply(pieces, [("add", {"a": argument})]))
    unescaped = [
        e if e == "[DONE]" else json.dumps(json.loads(e), ensure_ascii=False) for e in events
    ]
    sent = "\ufeff".encode() + "".join(f"data: {e}{newline * 2}" for e in unescaped).encode()
    cuts = sorted(data.draw(st.sets(st.integers(0, len(sent)), max_size=30)))
    chunks = [sent[start:end] for start, end in pairwise([0, *cuts, len(sent)])]
    heard = []

    turn = _APIS[api](Model("m", auth="a"), Provider(api=api)).read_stream(
        Body({}, iter(chunks)).events(100),
        heard.append,
        lambda *_: None,
    )

    assert "".join(heard) == "".join(getattr(p, "text", "") for p in turn.parts) == "".join(pieces)
    assert json.loads(turn.parts[-1].arguments) == {"a": argument}


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@seeded
@given(st.data())
def test_a_damaged_reply_is_a_model_error_or_fit_to_store(server, api, streamed, data):
    if streamed:
        sent = [json.loads(event) for event in events_of(api, FULL) if event != "[DONE]"]
    else:
        sent = [copy.deepcopy(FORMATS[api].body(FULL))]
    for _ in range(data.draw(st.integers(1, 3))):
        holder, key = data.draw(st.sampled_from(list(places(sent))))
        holder[key] = data.draw(junk)
    if streamed:
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in sent)
        damaged = Raw(body.encode(), content_type="text/event-stream")
    else:
        damaged = Raw(json.dumps(sent[0]).encode())
    adapter = model(server, api, damaged, Reply("Next"))
    try:
        reply = call(adapter, streamed=streamed)
    except ModelError as error:
        assert error.message.isprintable()
    else:
        msgspec.json.encode(reply)
        assert call(adapter, request(HELLO, *stored(reply))).text == "Next"
