"""What a command refuses up front, compared with what the worker's validator takes."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import (
    UUID4,
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    OnErrorOmit,
    PlainValidator,
    SkipValidation,
    StrictInt,
    WrapValidator,
    create_model,
    model_validator,
)

from stepwell.cli.input_checks import InputCheck
from stepwell_shared.values import BadValue, Shape
from stepwell_workers.project.input_schemas import published_schema
from tests.cli.shell import as_json, refusal, stepwell

VALUES = [
    *("2031-03-14", "2011-03-14", "15/03/2031", "2031-02-30", "2031-3-4", "", "soon", None, True),
    *("2031-03-14T00:00:00", "2031-03-14 09:30", "2031-03-14T09:30:00+02:00", "1931212800"),
    *("09:30", "9:30 PM", "25:00:00", "PT1H30M", "1 day, 01:00:00", "90 minutes", 90, 1931212800),
    *("0d4c2f0e-6b1a-4c57-9a3e-52f1c8d7b640", "0D4C2F0E6B1A1C579A3E52F1C8D7B640", "0d4c2f0e"),
    *("12.50", "12.505", "1,250.00", "1e3", 1.5, "NaN", "https://example.com", "ftp://example.com"),
]
KINDS = [
    *(date, datetime, time, timedelta, UUID, Decimal, HttpUrl, UUID4, AwareDatetime),
    date | None,
    date | time,
    Annotated[date, Field(strict=True)],
    Annotated[date, Field(gt=date(2020, 1, 1))],
    Annotated[timedelta, Field(le=timedelta(hours=2))],
    Annotated[Decimal, Field(decimal_places=2, ge=2)],
    Annotated[date, AfterValidator(lambda day: day)],
]
INVOICES = """
import datetime, pydantic
from stepwell import define_agent
from stepwell.testing import scripted_model

class Line(pydantic.BaseModel):
    due: datetime.date | None

class Invoice(pydantic.BaseModel):
    lines: list[Line] | None

payer = define_agent(
    name="payer", description="Pays.", instructions="Pay.", model=scripted_model(["."]),
    input=Invoice
)
"""


def day_first(text):
    return datetime.strptime(text, "%d/%m/%Y").date()


class Stay(BaseModel):
    day: date


class Booking(BaseModel):
    stay: Stay

    @model_validator(mode="before")
    @classmethod
    def _read_dates(cls, given):
        return {"stay": {"day": day_first(given["stay"]["day"])}}


def verdicts(kind, values, **config):
    """Yield whether the command takes each value, and whether the worker does."""
    fields = {"type": (kind, ...), "stay": (Stay | None, None)}
    shape = Shape(create_model("Input", __config__=config, **fields))
    check = InputCheck(published_schema(shape))
    for value in values:
        try:
            is_taken = bool(shape.load({"type": value}))
        except BadValue:
            is_taken = False
        yield check.problem({"type": value}) is None, is_taken


@pytest.mark.parametrize("kind", KINDS)
def test_a_command_takes_just_what_the_worker_would(kind):
    found = dict(zip(map(repr, VALUES), verdicts(kind, VALUES), strict=True))
    assert {value for value, (ours, theirs) in found.items() if ours != theirs} == set()
    assert set(found.values()) == {(True, True), (False, False)}


@pytest.mark.parametrize("strict", [False, True], ids=["lax", "strict"])
@pytest.mark.parametrize(
    "kind",
    [
        *(int, float, bool, int | None, list[int], StrictInt, Literal[3, 4], date),
        Annotated[int, Field(ge=0)],
        Annotated[int, Field(strict=False)],
    ],
    ids=str,
)
def test_a_number_in_quotes_is_taken_just_where_the_worker_takes_it(kind, strict):
    texts = ["3", "-3", " 3", "3.5", "3,5", "three", "", "true", "no", "2031-03-14T00:00:00"]
    values = [*texts, ["3"], ["x"], [3], 3, 3.5, None]
    found = dict(zip(map(repr, values), verdicts(kind, values, strict=strict), strict=True))
    assert {value for value, (ours, theirs) in found.items() if ours != theirs} == set()


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Annotated[date, BeforeValidator(day_first)], "15/03/2031"),
        (Annotated[date, WrapValidator(lambda text, _: day_first(text))], "15/03/2031"),
        (Annotated[date, PlainValidator(day_first, json_schema_input_type=date)], "15/03/2031"),
        (Annotated[str, Field(json_schema_extra={"format": "date"})], "15/03/2031"),
        (SkipValidation[date], "15/03/2031"),
        (date | str, "15/03/2031"),
        (list[OnErrorOmit[date]], ["15/03/2031"]),
        (Booking, {"stay": {"day": "15/03/2031"}}),
    ],
)
def test_a_spelling_that_the_user_s_own_code_reads_is_not_refused(kind, value):
    assert list(verdicts(kind, [value])) == [(True, True)]


def test_a_wrong_date_is_named_by_line_and_field_and_nothing_is_queued(project):
    (project / "agents/payer.py").write_text(INVOICES)
    good = '{"lines": [{"due": null}, {"due": "2031-03-14"}]}\n'
    lines = good + good.replace("2031-03-14", "14/03/2031")
    said = refusal(project, "submit", "payer", "--file", "-", input=lines)
    assert "line 2: lines.1.due: '14/03/2031' is not a date such as \"2031-03-14\"" in said
    assert as_json(project, "runs", "list") == []
    assert stepwell(project, "submit", "payer", "--file", "-", input=good).stdout
