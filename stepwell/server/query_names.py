"""Refusing a misspelt query parameter. A filter that was ignored would list everybody's records."""

import re
from difflib import get_close_matches

from fastapi import Request

from stepwell.server.errors import Refused

# Two letters swapped in a name of five are this alike. `time` and `timeout` are less so.
_LIKENESS = 0.8


async def refuse_near_misses(request: Request) -> None:
    """Other names pass, since browsers and proxies add their own, such as a cache-buster."""
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    for name in request.query_params:
        if name not in known and (meant := _meant(name[:80], known)):
            raise Refused(
                422, f"there is no query parameter {name[:80]!r}. Did you mean {meant!r}?"
            )


def _meant(name: str, known: list[str]) -> str | None:
    spellings = {_letters(form): one for one in known for form in (one, one.removesuffix("_id"))}
    nearest = get_close_matches(_letters(name), spellings, n=1, cutoff=_LIKENESS)
    return spellings[nearest[0]] if nearest else None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
