"""The Lua scripts, each put together from `lua/base.lua`, the parts that it uses and itself."""

import hashlib
from pathlib import Path

_FOLDER = Path(__file__).with_name("lua")


class Script:
    def __init__(self, name: str, *parts: str) -> None:
        self.name = name
        files = [_FOLDER / f"{part}.lua" for part in ("base", *parts, name)]
        # Out of memory, Redis would otherwise refuse the very commits that let runs end.
        # Only submit turns work away, and it does so well before that.
        self.source = "#!lua flags=allow-oom\n" + "\n".join(file.read_text() for file in files)
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


SUBMIT = Script("submit", "runs")
CLAIM = Script("claim")
COMMIT = Script("commit", "runs", "waitlists", "moves")
RENEW = Script("renew")
EMIT = Script("emit")
HELD_UP = Script("held_up", "waitlists")
LEAVE = Script("leave", "waitlists")
SWEEP = Script("sweep", "runs", "waitlists", "moves")
BUDGET = Script("budget", "waitlists")
BALANCES = Script("balances", "waitlists")
DELETE_SESSION = Script("delete_session")
PAGE = Script("page")
INSIST = Script("insist")
