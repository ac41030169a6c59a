"""Checking the arguments that producers give. Whatever doesn't fit says how to mend it."""

from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any

from stepwell_broker.tenants.tied import tenant_meant
from stepwell_shared.checks import check_name
from stepwell_shared.errors import StepwellError, invalid_input, suggest
from stepwell_shared.records.labels import MAX_LABEL, MAX_TAG_NAME, MAX_TAG_VALUE, MAX_TAGS
from stepwell_shared.values import MAX_VALUE_BYTES, BadValue, least_size, plain, printable, size_of

MAX_HEADER_BYTES = 16 * 1024


def checked_keys(given: object, count: int) -> list[str]:
    # A set has no order by which to pair its keys with the inputs.
    if isinstance(given, str | bytes | Mapping | set | frozenset) or not isinstance(
        given, Iterable
    ):
        raise invalid_input("idempotency_keys", "give a list, with one key for each input.")
    keys, places = list(islice(given, count + 1)), dict[str, int]()
    if len(keys) != count:
        problem = f"there are {'more' if len(keys) > count else 'fewer'} keys than inputs."
        raise invalid_input("idempotency_keys", f"{problem} Give one for each of the {count:,}.")
    for index, key in enumerate(keys):
        check_label(place := f"idempotency_keys[{index}]", key)
        if (first := places.setdefault(key, index)) != index:
            problem = f"{key!r:.80} is also the key of inputs[{first}]."
            raise invalid_input(place, f"{problem} Give each input its own.")
    return keys


def check_agent_name(name: object) -> None:
    try:
        check_name("agent", name[:200] if isinstance(name, str) else name)
    except StepwellError as error:
        raise StepwellError("INVALID_INPUT", error.message) from None


def check_option_names(place: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise invalid_input(place, f"it takes no {name!r}.{suggest(name, known)}")


def check_label(place: str, text: object, most: int = MAX_LABEL) -> None:
    if not isinstance(text, str) or not 0 < len(text) <= most or printable(text) != text:
        raise invalid_input(place, f"give valid text of 1 to {most:,} characters.")


def check_indexed_name(place: str, name: object) -> None:
    """In the index of schedules, a NUL parts a tenant from a name."""
    check_label(place, name)
    if "\0" in str(name):
        raise invalid_input(place, "it has a NUL character. Leave that out.")


def checked_tenant(named: str | None) -> str | None:
    """Return the tenant that is meant. Whatever takes a `tenant` must pass it through this."""
    if named is not None:
        check_indexed_name("tenant", named)
    return tenant_meant(named)


def checked_value(place: str, value: object, most_bytes: int, may_be_raised: bool = True) -> Any:
    try:
        if least_size(value, most_bytes) <= most_bytes:
            value = plain(value)
            if size_of(value) <= most_bytes:
                return value
    except BadValue as problem:
        raise invalid_input(place, str(problem)) from None
    cure = "Send less" + (
        ", or raise its limit." if may_be_raised and most_bytes < MAX_VALUE_BYTES else "."
    )
    raise StepwellError("LIMIT_EXCEEDED", f"{place}: it is over {most_bytes:,} bytes. {cure}")


def checked_labels(place: str, given: object, most: int) -> tuple[str, ...]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise invalid_input(place, "give a list of names.")
    labels = list(islice(given, most + 1))
    if len(labels) > most:
        raise invalid_input(place, f"give at most {most:,}.")
    for label in labels:
        check_label(place, label)
    return tuple(dict.fromkeys(labels))


def checked_tags(given: object) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or len(given) > MAX_TAGS:
        raise invalid_input("tags", f"give a dict of at most {MAX_TAGS} names and their text.")
    for name, value in given.items():
        check_label("tags", name, MAX_TAG_NAME)
        check_label(f"tags[{name!r}]", value, MAX_TAG_VALUE)
    return dict(given)


def checked_headers(given: object) -> Mapping[str, str]:
    if not isinstance(given, Mapping) or not all(
        isinstance(text, str) for pair in given.items() for text in pair
    ):
        raise invalid_input("headers", "give a dict whose names and values are text.")
    if least_size(dict(given), MAX_HEADER_BYTES) <= MAX_HEADER_BYTES:
        headers: dict[str, str] = checked_value("headers", dict(given), MAX_VALUE_BYTES)
        if size_of(headers) <= MAX_HEADER_BYTES:
            return headers
    raise StepwellError("LIMIT_EXCEEDED", f"headers: keep them to {MAX_HEADER_BYTES:,} bytes.")
