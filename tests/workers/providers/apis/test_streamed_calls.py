"""Streamed calls come out whole and apart, however a server numbers their pieces."""

import pytest

from tests.workers.providers.wire import call, delta, model, sse

A, B = '{"a": 1}', '{"a": 2}'
ONE, TWO = [{"a": 1}], [{"a": 1}, {"a": 2}]
# Each piece is (index, id, name, arguments).
STREAMS = {
    "no index": (
        [(None, "x", "add", A[:4]), (None, None, None, A[4:]), (None, "y", "add", B)],
        TWO,
    ),
    "one index": ([(0, "x", "add", A[:4]), (0, None, None, A[4:]), (0, "y", "add", B)], TWO),
    "neither index nor id": ([(None, "", "add", A), (None, "", "add", B)], TWO),
    "one index, no id": ([(0, "", "add", A), (0, "", "add", B)], TWO),
    "one index, one id": ([(0, "x", "add", A), (0, "x", "add", B)], TWO),
    "one id": ([(0, "x", "add", A), (1, "x", "add", B)], TWO),
    "odd indexes": ([(-1, "x", "add", A), (7, "y", "add", B)], TWO),
    "an index a piece": (
        [(0, "x", "add", ""), (1, None, None, A[:4]), (2, None, None, A[4:]), (3, "y", "add", B)],
        TWO,
    ),
    "an id a piece": ([(0, "x", "add", A[:4]), (0, "y", "add", A[4:])], ONE),
    "a name in each piece": ([(0, "x", "add", A[:4]), (0, "x", "add", A[4:])], ONE),
    "the name last": ([(0, "x", None, A), (0, None, "add", None), (1, "y", "add", B)], TWO),
    "interleaved by index": (
        [(0, "x", "add", A[:4]), (1, "y", "add", B[:4]), (0, "", "", A[4:]), (1, "", "", B[4:])],
        TWO,
    ),
    "interleaved by id": (
        [(0, "x", "add", A[:4]), (0, "y", "add", B[:4]), (0, "x", "", A[4:]), (0, "y", "", B[4:])],
        TWO,
    ),
    "restated at the end": ([(0, "x", "add", A[:4]), (0, "", "", A[4:]), (0, "x", "add", A)], ONE),
    "a placeholder first": ([(0, "x", "add", "{}"), (0, "", "", A[:4]), (0, "", "", A[4:])], ONE),
    "the same call twice": ([(0, "x", "add", A), (1, "y", "add", A)], ONE * 2),
    "braces in a string": (
        [(None, "", "add", '{"a": "{}'), (None, "", "add", '{}"}')],
        [{"a": "{}{}"}],
    ),
}


@pytest.mark.parametrize(("pieces", "arguments"), STREAMS.values(), ids=STREAMS)
def test_chat_calls(server, pieces, arguments):
    events = [
        delta(tool_calls=[{"index": at, "id": id, "function": {"name": name, "arguments": text}}])
        for at, id, name, text in pieces
    ]
    reply = call(model(server, "openai-chat", sse(*events, delta("stop"))), streamed=True)
    assert [(made.name, made.arguments) for made in reply.calls] == [("add", a) for a in arguments]


def test_anthropic_blocks_that_all_have_one_index(server):
    events = [
        event | {"index": 0}
        for text in (A, B)
        for event in (
            {"type": "content_block_start", "content_block": {"type": "tool_use", "name": "add"}},
            {"type": "content_block_delta", "delta": {"partial_json": text}},
            {"type": "content_block_stop"},
        )
    ]
    reply = call(model(server, "anthropic", sse(*events, {"type": "message_stop"})), streamed=True)
    assert [made.arguments for made in reply.calls] == TWO
