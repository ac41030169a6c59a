"""No key, Redis command or script leaves the broker. import-linter covers the imports."""

import ast

from tests.support.fleet import REPOSITORY

OPAQUE = {"call", "connections", "keys", "pipeline", "run", "transaction"}


def reaches_in(source):
    return [
        node.attr
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute)
        and node.attr in OPAQUE
        and ast.unparse(node.value).endswith("store")
    ]


def test_other_packages_only_hand_the_store_on():
    assert reaches_in("work.store.call('GET', self._store.keys.agents)") == ["call", "keys"]
    files = [file for top in ("stepwell", "workers") for file in (REPOSITORY / top).rglob("*.py")]
    assert files and {file: used for file in files if (used := reaches_in(file.read_text()))} == {}
