"""The two kinds of thing that go in a commit's write batch.

Each is sent as `[tag, field...]`. The Lua function `checks.<tag>` or `writes.<tag>`, in the file
beside its class, is called with the run's id and then those fields. A sum or a time that is passed
on to Redis goes as text, since Lua would write a large number with an exponent.
"""

from msgspec import Struct


class Check(Struct, frozen=True, array_like=True):
    """Something that can refuse the commit, before anything is written."""


class Write(Struct, frozen=True, array_like=True):
    """Something that is written with the run's new state."""
