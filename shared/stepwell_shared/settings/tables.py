"""What the tables of settings have in common."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from stepwell_shared.checks import MAX_SECONDS

Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]
Count = Annotated[int, Field(gt=0)]


class Table(BaseModel):
    """A table of settings. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)
