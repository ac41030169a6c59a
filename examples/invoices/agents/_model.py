"""The reader's model: a script, unless READER_MODEL names a real one as ALIAS:MODEL."""

import json
import os
from decimal import Decimal

from stepwell import Model, ModelAdapter, ModelRequest, ToolCall, usd
from stepwell.testing import scripted_model


def open_it(request: ModelRequest) -> ToolCall:
    return ToolCall("open_document", {"name": request.messages[0].content})


def read_it(request: ModelRequest) -> str:
    _, vendor, total = (
        line.partition(": ")[2] for line in request.messages[-1].content.splitlines()
    )
    dollars = Decimal(total.removeprefix("$").replace(",", ""))
    return json.dumps({"vendor": vendor, "cents": int(dollars * 100)})


def reader_model() -> Model | ModelAdapter:
    if chosen := os.environ.get("READER_MODEL"):
        alias, _, model = chosen.partition(":")
        return Model(model, auth=alias)
    # A made-up price, so that there is a cost to show.
    return scripted_model([open_it, read_it], cost_micros=usd("0.002"))
