"""What replies of every kind share."""

from pydantic import BaseModel, Field

from stepwell_shared.errors import Code


class Error(BaseModel):
    code: Code
    message: str


class Failure(BaseModel):
    error: Error


class Page(BaseModel):
    next: str | None = Field(description="The `cursor` of the next page. Null on the last.")


class TwoWayPage(Page):
    previous: str | None = Field(description="The `cursor` of the page before. Null on the first.")


class Usage(BaseModel):
    """The first four counts don't overlap: `input_tokens` leaves out cached ones."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    long_cache_write_tokens: int = Field(
        description="The part of `cache_write_tokens` that is kept for an hour or more."
    )


class Deleted(BaseModel):
    deleted: bool = Field(description="False if there was none.")
