"""What Python and Lua must agree on, and the two scripts that belong to no feature."""

import re
from contextlib import closing
from typing import get_args

import pytest

from stepwell import Page
from stepwell_broker.leases import lease  # noqa: F401  (imports every check and write)
from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.connections import Connections
from stepwell_broker.redis.indexes.pages import read_index
from stepwell_broker.redis.keys import Keys
from stepwell_broker.redis.outages import DENIALS_IN_A_SCRIPT
from stepwell_shared.records.waitlists import Account, Breaker, RateLimit, SpentBudget, Waitlist
from tests.support.keyspace import RUN, Scores
from tests.support.lua import BROKER, FILES, SCRIPTS
from tests.support.redis_server import RedisServer

KEYS = Keys("shop")
LIST_KEYS = """
local found, tenant_runs = {}, keys.tenant_runs
function keys.tenant_runs(tenant) return tenant_runs(tenant, 'B') end
for name, key in pairs(keys) do
  found[#found + 1] = {name, type(key) == 'function' and key('A') or key}
end
return {found, keys.runs('A', 'B')}
"""


def test_lua_spells_each_key_as_python_does(redis_server):
    found, with_agent = redis_server.raw.eval(FILES["redis/keys"] + LIST_KEYS, 0, "shop:")
    in_lua = {name.decode(): key.decode() for name, key in found}
    in_python = {name: getattr(KEYS, name) for name in in_lua}
    in_python["tenant_runs"] = KEYS.tenant_runs("A", "B")
    assert in_lua == {name: key("A") if callable(key) else key for name, key in in_python.items()}
    assert with_agent.decode() == KEYS.runs("A", "B")
    assert set(re.findall(r"\bkeys\.(?!py|lua)(\w+)", "".join(FILES.values()))) == in_lua.keys()


def test_no_script_spells_a_key_by_itself():
    others = {path: text for path, text in FILES.items() if path != "redis/keys"}
    assert [
        path for path, text in others.items() if re.search(r"prefix \.\.|\.\. ':\w", text)
    ] == []


@pytest.mark.parametrize(("base", "table"), [(Check, "checks"), (Write, "writes")])
def test_lua_takes_each_check_and_write_with_the_fields_that_python_sends(base, table):
    heads = re.findall(rf"function {table}\.(\w+)\(\w+,?(.*?)\)", SCRIPTS["commit/commit"].source)
    sent = {one.__struct_config__.tag: one.__struct_fields__ for one in base.__subclasses__()}
    assert sent and {name: tuple(re.findall(r"\w+", fields)) for name, fields in heads} == sent


def test_lua_knows_a_denial_by_the_same_words_as_python():
    sought = re.findall(r"string\.find\(words, '(.+?)'\)", FILES["redis/groups"])
    assert tuple(sought) == DENIALS_IN_A_SCRIPT


def test_each_script_is_run_from_the_folder_that_it_lies_in():
    loaded = [
        (path, str(file.parent.relative_to(BROKER)))
        for file in BROKER.rglob("*.py")
        for path in re.findall(r'Script\("(.+?)"\)', file.read_text())
    ]
    assert sorted(loaded) == sorted((path, path.rpartition("/")[0]) for path in SCRIPTS)


def test_a_waitlist_is_found_again_from_its_key_whatever_its_name():
    name = "a:b %3A waiting"
    waitlists = [Account("budget", name), Account("run", RUN), RateLimit(name), Breaker(name, name)]
    waitlists += [SpentBudget(name), SpentBudget("spent"), Account("budget", "spent")]
    waitlists += [RateLimit(name, "0f"), Breaker(name, name, "0f"), RateLimit("tool=a@b")]
    waitlists += [RateLimit("a/b", is_a_tool=True)]
    assert {type(one) for one in waitlists} == set(get_args(Waitlist))
    assert [KEYS.waitlist_at(KEYS.waitlist(one)) for one in waitlists] == waitlists


def test_several_indexes_are_paged_as_one(space):
    space.seed({"odd": Scores(a=1, c=3, e=5), "even": Scores(b=2, d=4)})
    both = [space.key("odd"), space.key("even")]
    with space.changing():
        assert read_index(space.store, both, "newest", None, 2) == Page(["e", "d"], "4")
        assert read_index(space.store, both, "newest", "4", 3) == Page(["c", "b", "a"], None)
        assert read_index(space.store, both, "oldest", "1", 2) == Page(["b", "c"], "3")


def test_a_long_page_is_merged_in_order_from_indexes_of_any_length(space):
    space.seed({"most": Scores({str(n): n for n in range(450) if n % 9})})
    space.seed({"few": Scores({str(n): n for n in range(0, 450, 9)})})
    indexes = [space.key(name) for name in ("few", "none", "most")]
    page = read_index(space.store, indexes, "newest", None, 400)
    assert page == Page([str(n) for n in range(449, 49, -1)], "50")


def test_a_full_redis_still_takes_commands_and_transactions(tmp_path):
    with (
        RedisServer(tmp_path, "--maxmemory", "1") as full,
        closing(Connections(full.url, 0)) as link,
    ):
        assert link.send([("SET", "a", "1"), ("INCR", "a")]) == [b"OK", 2]
        assert link.send([("MULTI",), ("INCR", "a"), ("GET", "a"), ("EXEC",)])[-1] == [3, b"3"]
