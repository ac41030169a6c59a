"""Inputs as people type and save them, checked before anything is submitted."""

import json
import sys
from collections.abc import Generator
from io import TextIOWrapper
from typing import IO, Any

from stepwell.cli.input_checks import InputCheck
from stepwell_broker.submit.arguments import checked_value
from stepwell_shared.definitions.catalogue import AgentInfo
from stepwell_shared.errors import StepwellError, invalid_input
from stepwell_shared.values import MAX_NESTING, MAX_VALUE_BYTES, printable

# In characters. Twice the largest value leaves room for JSON's escapes.
MAX_LINE = 2 * MAX_VALUE_BYTES
MAX_BAD_LINES = 5
_NOT_UTF_8 = "it is not UTF-8. Save it as UTF-8."


def parse_json(place: str, text: str, cure: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, " if error.lineno > 1 else ""
        problem = f"{error.msg.removesuffix(' at').lower()} at {where}column {error.colno}"
    except RecursionError:
        problem = f"nested more than {MAX_NESTING} levels deep"
    except ValueError:
        problem = "a number is too long"
    raise invalid_input(place, f"it is not JSON ({problem}). {cure}")


def typed_text(argument: str) -> str:
    """Return an argument, or standard input for `-`."""
    if argument != "-":
        return argument
    saved = sys.stdin.buffer.read(MAX_LINE + 1)
    if len(saved) > MAX_LINE:
        raise _too_long("standard input")
    try:
        return saved.decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n")
    except UnicodeDecodeError:
        raise invalid_input("standard input", _NOT_UTF_8) from None


def input_for(agent: AgentInfo | None, text: str) -> Any:
    """Read INPUT as text or as JSON, whichever the agent takes."""
    if not text.strip():
        raise invalid_input("INPUT", "it is empty. Say what the agent should do.")
    place = f"input of agent {agent.name!r}" if agent else "input"
    if agent is None:
        # With no schema to go by, only what is plainly meant as JSON is read so.
        try:
            return parse_json(place, text, "") if text.lstrip()[0] in "{[" else text
        except StepwellError:
            return text
    schema = agent.input_schema
    misfit = InputCheck(schema).problem
    value: Any = text
    if schema.get("type") != "string":
        try:
            value = parse_json(place, text, _takes(schema))
        except StepwellError:
            if misfit(text):
                raise
    value = checked_value(place, value, MAX_VALUE_BYTES)
    if problem := misfit(value):
        if not misfit(text):
            return text
        raise invalid_input(place, f"{problem} {_takes(schema)}")
    return value


def read_lines(
    file: IO[bytes], name: str, agent: AgentInfo | None, key_field: str | None = None
) -> Generator[tuple[int, Any], None, None]:
    """Yield the number and value of each line of JSON Lines. Bad lines are raised together."""
    schema = agent.input_schema if agent else {}
    check = InputCheck(schema)
    problems: list[StepwellError] = []
    text = TextIOWrapper(file, encoding="utf-8", errors="surrogateescape")
    try:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
            place = f"{name}, line {number}"
            try:
                if len(line) > MAX_LINE:
                    raise _too_long(place)
                if "\0" in line or printable(line) != line:
                    raise invalid_input(place, _NOT_UTF_8)
            except StepwellError as problem:
                problems.append(problem)
                break
            try:
                # Files that were joined with `cat` have a BOM in the middle.
                if line := line.removeprefix("\ufeff").rstrip():
                    yield number, _checked_line(place, line, schema, check, key_field)
            except StepwellError as problem:
                problems.append(problem)
                if len(problems) == MAX_BAD_LINES or line == "[":
                    break
    finally:
        text.detach()
    if problems:
        unread = ", and later lines were not checked" if len(problems) == MAX_BAD_LINES else ""
        lines = [*(problem.message for problem in problems), f"Nothing was submitted{unread}."]
        raise StepwellError(problems[0].code, "\n".join(lines))


def _checked_line(
    place: str, line: str, schema: dict[str, Any], check: InputCheck, key_field: str | None
) -> Any:
    is_text = schema.get("type") == "string" and line[0] not in "{["
    cure = 'Put text in "double quotes".' if is_text else "Write one whole JSON value on each line."
    value = checked_value(place, parse_json(place, line, cure), MAX_VALUE_BYTES)
    if problem := check.problem(input_in(value, schema, key_field)):
        raise invalid_input(place, f"{problem} {_takes(schema)}")
    return value


def input_in(line: Any, schema: dict[str, Any], key_field: str | None) -> Any:
    """Return a line without its key, if the agent would refuse that field."""
    if key_field is None or not isinstance(line, dict):
        return line
    whole = _resolved(schema, schema)
    if whole.get("additionalProperties") is not False or key_field in whole.get("properties", ()):
        return line
    return {name: value for name, value in line.items() if name != key_field}


def _takes(schema: dict[str, Any]) -> str:
    return f"The agent takes {sketch(schema)}."


def sketch(schema: dict[str, Any]) -> str:
    """Return the outline of a schema, such as `{"a": integer, "b"?: string}`."""
    if schema.get("type") == "string" and "enum" not in schema:
        return "text"
    whole = _resolved(schema, schema)
    if "properties" not in whole:
        return _kind(schema, schema)
    members = [
        f"{json.dumps(name)}{'' if name in whole.get('required', ()) else '?'}: "
        + _kind(member, schema)
        for name, member in whole["properties"].items()
    ]
    return f"{{{', '.join(members)}}}"


def _kind(part: dict[str, Any], schema: dict[str, Any]) -> str:
    if choices := part.get("anyOf") or part.get("oneOf"):
        return " | ".join(dict.fromkeys(_kind(choice, schema) for choice in choices))
    part = _resolved(part, schema)
    if "enum" in part:
        return " | ".join(map(json.dumps, part["enum"]))
    return str(part.get("type", "any JSON"))


def _resolved(part: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    name = part.get("$ref", "").rpartition("/")[2]
    found: dict[str, Any] = schema.get("$defs", {}).get(name, part)
    return found


def _too_long(place: str) -> StepwellError:
    return StepwellError(
        "LIMIT_EXCEEDED", f"{place}: it is over {MAX_LINE:,} characters. Send less."
    )
