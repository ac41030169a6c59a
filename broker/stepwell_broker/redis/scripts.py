"""Loading Lua scripts. Each lies beside the one typed function that runs it.

Redis has no imports, so a script is joined from the prelude, the files that it names in lines of
`-- @include folder/name`, and itself.
"""

import hashlib
import re
from pathlib import Path

from stepwell_broker.redis.formats import FORMAT
from stepwell_shared.ids import FINISH_STEP, FIRST_STEP, INTERRUPT

_PACKAGE = Path(__file__).parents[1]
_INCLUDE = re.compile(r"^-- @include (\S+)$", re.MULTILINE)
# Out of memory, Redis would otherwise refuse the very commits that let runs end.
# Only submit turns work away, and it does so well before that.
_HEAD = f"""#!lua flags=allow-oom
local FORMAT, FIRST_STEP, FINISH_STEP = {FORMAT}, '{FIRST_STEP}', '{FINISH_STEP}'
local INTERRUPT = '{INTERRUPT}'"""


class Script:
    """`path` is the file's, from the broker's package and without its ending."""

    def __init__(self, path: str) -> None:
        self.name = path.rpartition("/")[2]
        parts: dict[str, str] = {}
        for part in ("redis/keys", "redis/prelude"):
            _gather(part, parts)
        prelude = [*parts.values()]
        _gather(path, parts)
        body = [*parts.values()][len(prelude) :]
        wrapped = ["return run_script(function()", *body, "end)"]
        self.source = "\n".join([_HEAD, *prelude, *wrapped])
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


def _gather(path: str, parts: dict[str, str]) -> None:
    if path not in parts:
        source = (_PACKAGE / f"{path}.lua").read_text()
        for included in _INCLUDE.findall(source):
            _gather(included, parts)
        parts[path] = source
