"""The broker's Lua files, by path."""

import re
from pathlib import Path

import stepwell_broker
from stepwell_broker.redis.scripts import Script

BROKER = Path(stepwell_broker.__file__).parent
FILES = {
    str(file.relative_to(BROKER).with_suffix("")): file.read_text()
    for file in sorted(BROKER.rglob("*.lua"))
}
# The others are only ever included.
SCRIPTS = {
    path: Script(path) for path, text in FILES.items() if re.search("(?m)^-- Returns ", text)
}


def after_including(path, lua):
    """Return a script that includes a file, and goes on with `lua`."""
    start, end, _ = Script(path).source.rpartition("end)")
    return f"{start}{lua}\n{end}"
