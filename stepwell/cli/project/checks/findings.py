"""What a check has to say."""

from typing import Literal

from msgspec import Struct

Level = Literal["ok", "warning", "problem"]


class Finding(Struct, frozen=True):
    """`cure` is empty where there is nothing to mend, or the message gives it."""

    level: Level
    subject: str
    message: str
    cure: str = ""
