"""The version of what is stored. docs/internals/formats.md says when to raise it."""

from stepwell_shared.errors import StepwellError

# In the field `v` of every record that this code has written to.
FORMAT = 2
# A run's stream. An entry's format is the name of its field, so a reader needs no second command.
ENTRY_FIELD = "e"
NEXT_EVENT_ENTRY, OUTCOME_ENTRY = "0-*", "1-0"


def newer_format(record: str) -> StepwellError:
    return StepwellError(
        "UNSUPPORTED_FORMAT", f"{record} was stored by a newer Stepwell. Upgrade to read it."
    )


def check_format(stored: bytes | int | None, record: str) -> None:
    if stored is not None and int(stored) > FORMAT:
        raise newer_format(record)
