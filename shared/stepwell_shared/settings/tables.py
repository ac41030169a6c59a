"""What the tables of settings have in common."""

import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from stepwell_shared.checks import MAX_SECONDS
from stepwell_shared.definitions.limits import Limits
from stepwell_shared.errors import StepwellError, suggest
from stepwell_shared.records.labels import MAX_LABEL

Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]
Count = Annotated[int, Field(gt=0)]
Role = Literal["read", "submit", "approve", "notify", "admin"]
Name = Annotated[str, Field(min_length=1, max_length=MAX_LABEL)]
TenantName = Annotated[Name, Field(pattern=r"^[^\x00]*$")]
Groups = Annotated[tuple[Name, ...], Field(max_length=200)]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Table(BaseModel):
    """A table of settings. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


def limits_from(given: object) -> object:
    if not isinstance(given, Mapping):
        return given
    known = [limit.name for limit in fields(Limits)]
    for key in given.keys() - known:
        raise ValueError(f"unknown key {key!r}.{suggest(key, known)}")
    try:
        return Limits(**{name: _number(value) for name, value in given.items()})
    except StepwellError as error:
        raise ValueError(error.message.removeprefix("Limits.")) from None


def _number(value: Any) -> Any:
    # A variable's value is always text.
    is_numeral = isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]+)?", value)
    return (float if "." in value else int)(value) if is_numeral else value
