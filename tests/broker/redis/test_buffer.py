"""A script that puts off its writes sees and leaves what one that doesn't would."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from redis import ResponseError

from tests.support.lua import after_including

PLAY = """
local is_buffered, seen = ARGV[2] == 'buffered', {}
local hash, set = prefix .. 'hash', prefix .. 'set'
local moves = {}
function moves.write(field, value)
  if is_buffered then return write_field(hash, field, value) end
  if value then redis.call('HSET', hash, field, value) else redis.call('HDEL', hash, field) end
end
function moves.score(member, score)
  if is_buffered then return write_score(set, member, score) end
  if score then redis.call('ZADD', set, score, member) else redis.call('ZREM', set, member) end
end
function moves.read(field)
  if is_buffered then return read_fields(hash, {field}, function() return {'a', 'b'} end) end
  return redis.call('HGET', hash, field)
end
function moves.add(field) return redis.call('HINCRBY', hash, field, 1) end
function moves.count() return redis.call('EXISTS', hash, set) end
function moves.delete() return redis.call('DEL', prefix .. 'other', hash) end
function moves.range() return redis.call('ZRANGE', set, 0, -1, 'WITHSCORES') end
function moves.any() return (was_just_added_to(set) or redis.call('EXISTS', set) == 1) and 1 end
for i, move in ipairs(cjson.decode(ARGV[3])) do
  seen[i] = moves[move[1]](move[2], move[3]) or false
end
return seen
"""
MOVES = st.lists(
    st.tuples(
        st.sampled_from(
            [
                "write",
                "write",
                "score",
                "score",
                "read",
                "add",
                "count",
                "delete",
                "range",
                "any",
            ]
        ),
        st.sampled_from("abc"),
        st.sampled_from(["1", "2", False]),
    ),
    max_size=12,
)


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.lists(MOVES, min_size=2, max_size=2))
def test_no_script_sees_a_difference(redis_server, scripts):
    raw, source = redis_server.raw, after_including("runs/branches", PLAY)

    def play(way):
        raw.delete(f"{way}:hash", f"{way}:set")
        seen = [raw.eval(source, 0, f"{way}:", way, json.dumps(moves)) for moves in scripts]
        return seen, raw.hgetall(f"{way}:hash"), raw.zrange(f"{way}:set", 0, -1, withscores=True)

    assert play("buffered") == play("direct")


def test_more_writes_than_one_command_can_take_all_arrive(space, redis_server):
    fill = "for n = 1, 9001 do write_score(prefix .. 'set', 'm' .. n, n) end"
    redis_server.raw.eval(after_including("runs/branches", fill), 0, space.key(""))
    assert space.read() == {"set": {f"m{n}": n for n in range(1, 9002)}}


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("redis.call('LLEN', prefix .. 'direct')", "^WRONGTYPE"),
        ("return nil + 1", "arithmetic"),
        ("at_the_end[function() redis.call('LLEN', prefix .. 'direct') end] = true", "^WRONGTYPE"),
        ("write_field(prefix .. 'direct', 'a', '1')", "^WRONGTYPE"),
    ],
)
def test_a_script_that_fails_leaves_all_that_it_wrote(space, redis_server, mistake, words):
    lua = "write_field(prefix .. 'put off', 'a', '1') redis.call('SET', prefix .. 'direct', 1) "
    with pytest.raises(ResponseError, match=f"{words}.*user_script:"):
        redis_server.raw.eval(after_including("runs/branches", lua + mistake), 0, space.key(""))
    assert space.read() == {"put off": {"a": "1"}, "direct": "1"}
