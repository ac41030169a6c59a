"""The tables as they are now, each from the last revision that changed it, and their values."""

import re

from stepwell_broker.history.sql.migrations.versions import first

REVISION, metadata = first.revision, first.metadata

audit, identity = first.audit, first.identity
runs, tags, records = first.runs, first.tags, first.records
costs, daily_costs = first.costs, first.daily_costs
files, blobs = first.files, first.blobs

_SIGN = "\N{SYMBOL FOR NULL}"


def to_column(label: str) -> str:
    """Return users' text as it is stored and looked for. PostgreSQL's text can't hold a NUL."""
    return label.replace(_SIGN, f"{_SIGN}1").replace("\0", f"{_SIGN}0")


def from_column(stored: str) -> str:
    if _SIGN not in stored:
        return stored
    return re.sub(f"{_SIGN}([01])", lambda found: _SIGN if found[1] == "1" else "\0", stored)
