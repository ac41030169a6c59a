import json
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, TypeAdapter, create_model

from stepwell_shared.definitions.models import Model, ToolSpec
from stepwell_shared.errors import StepwellError
from stepwell_shared.settings import Provider
from stepwell_workers.providers.http_model import _APIS as APIS_BY_NAME
from stepwell_workers.providers.http_model import connect
from stepwell_workers.providers.offer import Offer
from tests.support.provider_formats import objects_in
from tests.support.provider_server import Failure, Reply
from tests.workers.providers.wire import ADD, HELLO, call, failure, model, request, stored


class Cat(BaseModel):
    kind: Literal["cat"]
    title: str = Field("Tom", min_length=2)


class Dog(BaseModel):
    kind: Literal["dog"]


class Home(BaseModel):
    cat: Cat | None = None
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]


class Tally(BaseModel):
    counts: dict[str, int]


class Tree(BaseModel):
    children: list["Tree"]


def schema_of(kind):
    return TypeAdapter(kind).json_schema()


def asked_for(seen):
    """Return the schema that a request holds the answer to, and whether it is enforced."""
    sent = seen.json
    form = (
        sent.get("response_format", {}).get("json_schema")
        or sent.get("text", {}).get("format")
        or sent.get("output_config", {}).get("format")
    )
    if form:
        return form["schema"], form.get("strict", True)
    tool = sent["tools"][-1].get("function", sent["tools"][-1])
    return tool.get("parameters") or tool["input_schema"], False


def test_nullable_and_nested_objects_are_closed(server, api):
    original = schema_of(Home)
    call(model(server, api, Reply("{}"), typed_answers="schema"), request(schema=original))
    sent, is_strict = asked_for(server.requests("m")[0])
    assert is_strict
    assert [found["additionalProperties"] for found in objects_in(sent)] == [False] * 3
    if api != "anthropic":
        assert all(found["required"] == list(found["properties"]) for found in objects_in(sent))
    assert not any(f'"{word}":' in json.dumps(sent) for word in ("oneOf", "minLength", "default"))
    assert "minLength" in sent["$defs"]["Cat"]["properties"]["title"]["description"]
    jsonschema.validate({"cat": None, "pets": [{"kind": "cat", "title": "Al"}]}, sent)
    assert original == schema_of(Home)


@pytest.mark.parametrize(
    ("kind", "value"),
    [(Tally, {"counts": {"a": 1}}), (dict[str, int], {"a": 1}), (dict[str, Any], {"a": [1]})],
)
def test_a_mapping_is_sent_open_and_never_emptied(server, api, kind, value):
    call(model(server, api, Reply("{}"), typed_answers="schema"), request(schema=schema_of(kind)))
    sent, is_strict = asked_for(server.requests("m")[0])
    assert not is_strict
    jsonschema.validate(value, sent)


def test_a_recursive_answer_has_an_object_root_and_anthropic_gets_it_as_a_tool(server, api):
    call(model(server, api, Reply("{}"), typed_answers="schema"), request(schema=schema_of(Tree)))
    sent, is_strict = asked_for(server.requests("m")[0])
    assert (sent["type"], is_strict) == ("object", api != "anthropic")
    jsonschema.validate({"children": [{"children": []}]}, sent)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (schema_of(int), 7),
        (schema_of(list[Dog]), [{"kind": "dog"}]),
        (schema_of(Dog | None), None),
        (schema_of(tuple[int, str]), [1, "a"]),
        (schema_of(Any), {"value": 1}),
        ({"type": "array", "items": {"$ref": "#"}}, [[], [[]]]),
    ],
)
def test_an_answer_that_is_no_object_is_wrapped_and_unwrapped(server, api, schema, value):
    def answer(seen):
        if "tools" in seen.json:
            return Reply(calls=[("final_answer", {"value": value})])
        return Reply(json.dumps({"value": value}))

    pieces = []
    reply = model(server, api, answer, typed_answers="schema").stream(
        request(schema=schema), pieces.append
    )
    assert json.loads(reply.text) == json.loads("".join(pieces)) == value
    sent, _ = asked_for(server.requests("m")[0])
    assert sent["type"] == "object"
    jsonschema.validate({"value": value}, sent)


@pytest.mark.parametrize("api", ["openai-responses", "anthropic"])
def test_a_typed_answer_comes_from_a_server_that_ignores_this_apis_schema_mode(server, api):
    def ignoring(seen):
        offered = "tools" in seen.json
        return Reply(calls=[("final_answer", {"kind": "dog"})]) if offered else Reply("A dog.")

    reply = call(model(server, api, ignoring), request(schema=schema_of(Dog)))
    assert json.loads(reply.text) == {"kind": "dog"}


@pytest.mark.parametrize("tools", [[], [ADD]])
def test_openai_and_anthropic_themselves_are_asked_by_schema(api, tools):
    official = APIS_BY_NAME[api](Model("m", auth="official"), Provider(api=api))
    offer = Offer(official, tools, schema_of(Dog))
    assert offer.answer_tool is None
    assert official.schema_field[0] in offer.fields


def test_tools_still_run_on_a_server_whose_schema_mode_suppresses_them(server, api, streamed):
    def suppressing(seen):
        if seen.json.keys() & {"response_format", "text", "output_config"}:
            return Reply('{"kind": "guessed"}')
        return Reply("Ok.", [("final_answer", {"kind": "dog"}) if seen.results else ("add", {})])

    adapter, offered = model(server, api, suppressing), {"tools": [ADD], "schema": schema_of(Dog)}
    first = call(adapter, request(**offered), streamed)
    assert [made.name for made in first.calls] == ["add"]
    last = call(adapter, request(HELLO, *stored(first), **offered), streamed)
    assert (json.loads(last.text), last.calls) == ({"kind": "dog"}, [])


@pytest.mark.parametrize(
    "reply", [Reply("Here it is {", [("final_answer", {"kind": "dog"})]), Reply('{"kind": "dog"}')]
)
def test_only_the_answer_is_streamed_however_the_model_gives_it(server, api, reply):
    pieces = []
    model(server, api, reply).stream(request(tools=[ADD], schema=schema_of(Dog)), pieces.append)
    assert "".join(pieces) == '{"kind": "dog"}'
    assert len(pieces) > 1


def test_an_answer_given_beside_other_calls_is_dropped(server, api):
    hasty = Reply(calls=[("final_answer", {"kind": "dog"}), ("add", {"a": 1})])
    reply = call(model(server, api, hasty), request(tools=[ADD], schema=schema_of(Dog)))
    assert (reply.text, [made.name for made in reply.calls]) == ("", ["add"])


def test_a_users_own_final_answer_tool_is_left_alone(server):
    own = ToolSpec("final_answer", "Mine.", ADD.input_schema)
    adapter = model(server, "openai-chat", Reply(calls=[("final_answer", {})]))
    assert call(adapter, request(tools=[own], schema=schema_of(Dog))).calls[0].name == own.name


@pytest.mark.parametrize(
    ("api", "tools", "schema", "words"),
    [
        ("openai-chat", [], {"$ref": "elsewhere.json"}, "elsewhere.json"),
        ("openai-chat", [ToolSpec("t", "Do.", {"type": "array"})], None, "tool 't'"),
        ("openai-responses", [ToolSpec("t", "Do.", {"anyOf": [{}]})], None, "plain object"),
        ("openai-responses", [ToolSpec(f"t{n}", "Do.", {}) for n in range(129)], None, "128"),
        ("anthropic", [ToolSpec("t", "Do.", {"properties": {"größe": {}}})], None, "größe"),
        ("openai-responses", [], schema_of(Dog), "text.format"),
    ],
)
def test_what_the_provider_would_refuse_is_refused_at_load(api, tools, schema, words):
    named = Model("m", auth="a", settings={"text": {"format": {"type": "text"}}})
    with pytest.raises(StepwellError, match=f"INVALID_CONFIG.*{words}"):
        connect(named, Provider(api=api)).check(tools, schema)


class Parcel(BaseModel):
    pet: Dog = Field(description="Who is inside")
    inner: "list[Parcel]" = []


class Visit(BaseModel):
    pet: Dog = Field(description="Who comes")


@pytest.mark.parametrize(
    ("api", "kind"), [("openai-chat", Parcel), ("openai-responses", Visit), ("anthropic", Visit)]
)
def test_a_description_beside_a_reference_is_kept_in_a_form_that_the_api_takes(server, api, kind):
    call(model(server, api, Reply("{}"), typed_answers="schema"), request(schema=schema_of(kind)))
    sent, is_strict = asked_for(server.requests("m")[0])
    dog = {"$ref": "#/$defs/Dog"}
    described = {"description": kind.model_fields["pet"].description}
    assert is_strict
    assert sent["properties"]["pet"] == described | (
        dog if api == "anthropic" else {"anyOf": [dog]}
    )


def with_fields(count, field):
    return create_model("Form", **{f"f{n}": field for n in range(count)})


OPTIONAL, UNION = (int, 0), (int | None, ...)


@pytest.mark.parametrize(
    ("schema", "is_taken"),
    [
        (schema_of(with_fields(24, OPTIONAL)), True),
        (schema_of(with_fields(25, OPTIONAL)), False),
        (schema_of(with_fields(16, UNION)), True),
        (schema_of(with_fields(17, UNION)), False),
        (schema_of(with_fields(2, (list[with_fields(9, UNION)], ...))), False),
        (
            schema_of(
                with_fields(
                    1, (Annotated[list[int], Field(json_schema_extra={"enum": [[1]]})], ...)
                )
            ),
            False,
        ),
    ],
)
def test_a_schema_past_anthropic_s_limits_is_asked_for_as_a_tool(schema, is_taken):
    official = APIS_BY_NAME["anthropic"](Model("m", auth="a"), Provider(api="anthropic"))
    assert (Offer(official, [], schema).answer_tool is None) == is_taken


def test_anthropic_s_limits_hold_for_claude_behind_a_gateway(server):
    adapter = model(server, "openai-chat", Reply("{}"), id="claude-x", typed_answers="schema")
    for count in (16, 17):
        call(adapter, request(schema=schema_of(with_fields(count, UNION))))
    assert [asked_for(seen)[1] for seen in server.requests("claude-x")] == [True, False]


@pytest.mark.parametrize(
    ("name", "choice"),
    [("llama", "required"), ("eu.anthropic.claude-opus-5-5", None), ("DeepSeek-V4", None)],
)
def test_a_call_is_not_forced_on_a_model_that_is_known_to_refuse_it(server, name, choice):
    adapter = model(server, "openai-chat", Reply("{}"), id=name)
    call(adapter, request(tools=[ADD], schema=schema_of(Dog)))
    assert server.requests(name)[0].json.get("tool_choice") == choice


def refusing_force(seen):
    if "tool_choice" in seen.json:
        return Failure(400, 'tool_choice: type "tool" and "any" are not supported for this model.')
    return Reply(calls=[("final_answer", {"kind": "dog"})])


def test_a_model_under_a_gateway_s_own_name_refuses_a_forced_call_only_once(server):
    adapter, asked = (
        model(server, "openai-chat", refusing_force),
        request(tools=[ADD], schema=schema_of(Dog)),
    )
    assert [json.loads(call(adapter, asked).text) for _ in range(2)] == [{"kind": "dog"}] * 2
    assert ["tool_choice" in seen.json for seen in server.requests("m")] == [True, False, False]


def test_a_tool_choice_of_the_user_s_own_is_never_taken_out(server):
    adapter = model(server, "openai-chat", refusing_force, settings={"tool_choice": "required"})
    assert failure(adapter, request(tools=[ADD], schema=schema_of(Dog))).reason == "rejected"
    assert len(server.requests("m")) == 1
