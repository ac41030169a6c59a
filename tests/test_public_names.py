"""What `stepwell` exports."""

from typing import get_args, get_type_hints

import msgspec

import stepwell


def records_in(hint):
    for member in get_args(hint):
        yield from records_in(member)
    if isinstance(hint, type) and issubclass(hint, msgspec.Struct):
        yield hint


def test_every_record_that_a_client_hands_out_can_be_imported():
    exported = [getattr(stepwell, name) for name in stepwell.__all__]
    client = stepwell.Client("unix:///nowhere")
    parts = [part for name, part in vars(client).items() if not name.startswith("_")]
    methods = [
        method
        for owner in (stepwell.Run, *map(type, parts))
        for name, method in vars(owner).items()
        if not name.startswith("_")
    ]
    hints = [get_type_hints(method)["return"] for method in methods]
    for record in (record for one in exported for record in records_in(one)):
        # `opaque` is a provider's own, and is only handed back.
        hints += [hint for name, hint in get_type_hints(record).items() if name != "opaque"]
    handed_out = {record for hint in hints for record in records_in(hint)}
    assert {stepwell.RunSummary, stepwell.RunError} <= handed_out
    assert [record for record in handed_out if record not in exported] == []
