"""Answers and arguments that a model wrapped or quoted, read only where there is no doubt."""

import json
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, BeforeValidator, TypeAdapter

from stepwell import Stream, define_tool
from stepwell_workers.providers.wrappings import bare_answer
from stepwell_workers.steps.model.repairs import with_text_parsed
from tests.support.agents import agent
from tests.support.fleet import results_in
from tests.support.provider_agents import SCHEMA_MODE, events_of
from tests.support.provider_server import Reply
from tests.support.waiting import PATIENCE

SETTINGS = SCHEMA_MODE
AT = {"model": "m", "auth": "schema-openai-chat"}
TIP = '{"text": "Use ``` and </think> freely, in a long tip.", "tags": ["a"]}'


class Tip(BaseModel):
    text: str
    tags: list[str]


class Tree(BaseModel):
    children: list["Tree"] = []


@define_tool(effects="none", needs_approval=True)
def file(tips: list[Tip], note: str) -> str:
    """File some tips."""
    return f"{tips[0].tags} {note}"


@define_tool(effects="none")
def split(words: Annotated[list[str], BeforeValidator(lambda text: text.split(","))]) -> int:
    """Count words."""
    return len(words)


tipster = agent("tipster", output=Tip, stream=Stream(field="text"), **AT)
counter = agent("counter", output=list[int], **AT)
clerk = agent("clerk", tools=[file, split], agents=["critic"], **AT)
critic = agent("critic", ["Fine."], input=Tip)


@pytest.mark.parametrize(
    "wrapped",
    [
        "{}",
        "```json\n{}\n```\n",
        "```\r\n{}\r\n```",
        "````JSON {}````",
        "Here it is:\n```json\n{}\n```",
        '<think>Perhaps {{"text": "no"}}?</think>\n{}',
        "[THINK]Mistral's way.[/THINK]{}",
        'Perhaps {{"text": "no"}}?\n</think>\n\n```json\n{}\n```',
    ],
)
def test_the_one_answer_is_found(wrapped):
    assert bare_answer(wrapped.format(TIP)) == TIP


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"a": 1}\n```\nOr:\n```json\n{"a": 2}\n```',
        '{"a": 1} or\n```json\n{"a": 2}\n```',
        '```json\n{"a": 1}\n```\nBut that is wrong.',
        '<think>Perhaps ```json\n{"a": 1}\n```',
        '<think>{"a": 1}</think>',
        'It is {"a": 1}',
        '```json\n{"a": 1,\n```',
        "```",
    ],
)
def test_a_doubtful_answer_is_left_as_it_is(text):
    assert bare_answer(text) == text


@pytest.mark.parametrize(
    ("kind", "given", "read"),
    [
        *[(list[int] | None, f"{space}[1]", [1]) for space in (" ", "\n\t ", "\r\n")],
        (dict[str, list[int]], {"a": "[1]"}, {"a": [1]}),
        (tuple[str, list[int]], ["[1]", "[1]"], ["[1]", [1]]),
        (Tree, {"children": json.dumps(['{"children": "[]"}'])}, {"children": [{"children": []}]}),
        (Tip | Tree, {"tags": '["a"]', "text": "[]"}, {"tags": ["a"], "text": "[]"}),
        *[(kind, "[1]", "[1]") for kind in (str, list[int] | str, Any, int, Tree)],
        (dict[str, Any], {"a": "[1]"}, {"a": "[1]"}),
        *[(list[Any], text, text) for text in ("[1,", "[NaN]", "[" * 99 + "]" * 99, "[" * 99_999)],
    ],
    ids=lambda value: str(value)[:20],
)
def test_text_is_parsed_only_where_the_schema_takes_no_text(kind, given, read):
    assert with_text_parsed(given, TypeAdapter(kind).json_schema()) == read


def test_a_schema_that_refers_to_itself_alone_repairs_nothing():
    assert with_text_parsed("[1]", {"anyOf": [{"$ref": "#"}]}) == "[1]"


def test_only_the_answer_is_streamed_and_never_the_thinking_before_it(fleet, provider):
    draft = json.dumps({"text": "A first draft, which is long enough to be sent."})
    provider.script("m", Reply(f"<think>{draft}</think>```json\n{TIP}\n```"))
    run = fleet.submit("tipster")
    assert run.result(PATIENCE).output == json.loads(TIP)
    streamed = "".join(piece["text"] for piece in events_of(run, "output.delta"))
    assert streamed == json.loads(TIP)["text"]


def test_a_repaired_answer_is_still_validated(fleet, provider):
    provider.script("m", Reply('```json\n{"value": "[1, 2]"}\n```'), Reply('```\n["x"]\n```'))
    assert fleet.run("counter").output == [1, 2]
    assert fleet.run("counter").error.code == "INVALID_OUTPUT"


def test_the_approver_the_tool_and_a_delegate_all_get_the_parsed_arguments(fleet, provider):
    calls = [
        ("file", json.dumps(json.dumps({"tips": f"[{TIP}]", "note": "[1]"}))),
        ("agent_critic", {"text": "[]", "tags": '["a"]'}),
        ("split", {"words": '["a","b"]'}),
    ]
    provider.script("m", Reply(calls=calls), Reply("Done."))
    run = fleet.submit("clerk")
    [approval] = fleet.approvals(run)
    assert approval.input == {"tips": [json.loads(TIP)], "note": "[1]"}
    fleet.client.approvals.approve(approval.id, actor="ana")
    assert run.result(PATIENCE).status == "succeeded"
    assert results_in(run) == ["['a'] [1]", "Fine.", "2"]
