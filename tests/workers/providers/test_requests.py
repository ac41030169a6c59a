"""What each adapter sends."""

import json
import re
from dataclasses import replace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell_shared.definitions.models import Model, ToolSpec
from stepwell_shared.errors import StepwellError
from stepwell_shared.records.messages import Message, ToolCall
from stepwell_shared.settings import Provider
from stepwell_workers.providers.apis.anthropic import Anthropic
from stepwell_workers.providers.apis.openai_chat import OpenAIChat
from stepwell_workers.providers.names import ToolNames
from tests.support.provider_server import APIS, Raw, Reply
from tests.workers.providers.sdk_types import check_request
from tests.workers.providers.wire import ADD, HELLO, call, model, request, stored

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CALLED = Message("assistant", "", (ToolCall("add", {"a": 1}, "call_1"),))
RESULT = Message("tool", "2", call_id="call_1", name="add")


def chat_fields(url, *messages, id="m", stream=False, **provider):
    """Build a request for a vendor's address, and send nothing."""
    api = OpenAIChat(Model(id, auth="a"), Provider(api="openai-chat", base_url=url, **provider))
    return api.conversation(request(*messages), ToolNames([]), stream)


@pytest.mark.parametrize("typed_answers", ["schema", "tool"])
def test_a_full_request_fits_the_official_types(server, api, streamed, typed_answers):
    thought = Reply("Adding.", [("add", {"a": 1}), ("gone/tool", {})], reasoning="Hmm")
    adapter = model(
        server, api, thought, typed_answers=typed_answers, prompt_cache=api == "anthropic"
    )
    history = [
        *(Message("user", ""), Message("assistant", " "), HELLO, *stored(call(adapter))),
        *(CALLED, Message("tool", "", call_id="call_1", name="add", is_error=True)),
        *(HELLO, Message("assistant", "{"), Message("user", "Not JSON.", is_error=True)),
    ]
    call(adapter, request(*history, tools=[ADD], schema=CITY), streamed)
    sent = server.requests("m")[-1]
    check_request(sent)
    assert sent.results == ["done", "done", "(empty)"]
    assert not re.search(r'"(text|content)": " *"', json.dumps(sent.json))


@pytest.mark.parametrize("wrong", [{"tools": [{"nmae": "x"}]}, {"model": 1}, {"colour": "red"}])
def test_the_check_against_the_official_types_can_fail(server, api, wrong):
    call(model(server, api, Reply("Hi")))
    [sent] = server.requests("m")
    with pytest.raises(AssertionError):
        check_request(replace(sent, json=sent.json | wrong))


def test_each_provider_gets_back_only_its_own_reasoning(server, api, streamed):
    other_api = APIS[APIS.index(api) - 1]
    adapters = {
        name: model(
            server, kind, Reply("", [("add", {})], reasoning=f"of-{name}"), id=name, auth=name
        )
        for name, kind in [("a", api), ("b", other_api), ("c", api)]
    }
    history = [HELLO]
    for turn, name in enumerate("abcabc"):
        history += stored(call(adapters[name], request(*history), streamed), turn)
        history = msgspec.json.decode(msgspec.json.encode(history), type=list[Message])
    for name in adapters:
        assert re.findall(r"of-(\w)", json.dumps(server.requests(name)[-1].json)) == [name]


def test_thinking_goes_back_in_its_place_between_texts_and_calls(server):
    content = [
        {"type": "thinking", "thinking": "First", "signature": "s1"},
        {"type": "text", "text": "One."},
        {"type": "tool_use", "id": "t1", "name": "add", "input": {"a": 1}},
        {"type": "redacted_thinking", "data": "hidden"},
        {"type": "text", "text": "Two."},
        {"type": "tool_use", "id": "t2", "name": "add", "input": {"a": 2}},
    ]
    adapter = model(server, "anthropic", Raw(json.dumps({"content": content}).encode()))
    history = stored(call(adapter))
    call(adapter, request(HELLO, *history))
    content[2]["id"], content[5]["id"] = (made.id for made in history[0].calls)
    assert server.requests("m")[-1].messages[1]["content"] == content


def test_text_that_a_guard_replaced_does_not_return_with_the_reasoning(server, api):
    adapter = model(server, api, Reply("secret", reasoning="Hmm"))
    rewritten = Message("assistant", "[a longer replacement]", opaque=call(adapter).opaque)
    call(adapter, request(HELLO, rewritten, HELLO))
    sent = json.dumps(server.requests("m")[-1].json)
    assert "secret" not in sent
    assert "[a longer replacement]" in sent


def test_reasoning_with_nothing_after_it_is_not_sent_back(server):
    adapter = model(server, "openai-responses", Reply(reasoning="Hmm"))
    call(adapter, request(HELLO, *stored(call(adapter)), HELLO))
    assert server.requests("m")[-1].json["store"] is False
    assert [item["role"] for item in server.requests("m")[-1].messages] == ["user", "user"]


def test_a_signature_stays_with_its_call(server):
    signed = {"google": {"thought_signature": "s"}}
    calls = [{"function": {"name": "add"}}, {"function": {"name": "add"}, "extra_content": signed}]
    body = json.dumps({"choices": [{"message": {"tool_calls": calls}}]}).encode()
    adapter = model(server, "openai-chat", Raw(body))
    call(adapter, request(HELLO, *stored(call(adapter))))
    sent = server.requests("m")[-1].messages[2]["tool_calls"]
    assert [made.get("extra_content") for made in sent] == [None, signed]


def test_mistral_gets_short_ids_that_still_pair_and_no_user_straight_after_a_result():
    fields = chat_fields("https://api.mistral.ai/v1", HELLO, CALLED, RESULT, HELLO, stream=True)
    _, _, called, result, *rest = fields["messages"]
    assert re.fullmatch("[A-Za-z0-9]{9}", result["tool_call_id"])
    assert called["tool_calls"][0]["id"] == result["tool_call_id"]
    assert [message["role"] for message in rest] == ["assistant", "user"]
    assert "stream_options" not in fields


def test_another_providers_call_gets_what_gemini_and_deepseek_demand():
    gemini = chat_fields("https://generativelanguage.googleapis.com/v1beta/openai", CALLED, RESULT)
    assert gemini["messages"][1]["tool_calls"][0]["extra_content"]["google"]["thought_signature"]
    deepseek = chat_fields("https://api.deepseek.com", CALLED, RESULT)
    assert deepseek["messages"][1]["reasoning_content"] == ""


def test_the_cap_goes_in_the_field_that_the_server_knows():
    local = "http://127.0.0.1:11434/v1"
    assert chat_fields(None)["max_completion_tokens"] == 100
    assert chat_fields(local)["max_tokens"] == 100
    assert "max_tokens" not in chat_fields(local, id="gpt-5")
    assert "max_tokens" not in chat_fields(local, output_cap_field="max_completion_tokens")


@pytest.mark.parametrize(
    ("kind", "base_url", "url"),
    [
        (OpenAIChat, None, "https://api.openai.com/v1/chat/completions"),
        (OpenAIChat, "http://h/v1/?api-version=2", "http://h/v1/chat/completions?api-version=2"),
        (OpenAIChat, "http://h/v1/chat/completions", "http://h/v1/chat/completions"),
        (Anthropic, None, "https://api.anthropic.com/v1/messages"),
        (Anthropic, "http://h", "http://h/v1/messages"),
        (Anthropic, "http://h/anthropic/v1/", "http://h/anthropic/v1/messages"),
    ],
)
def test_a_base_url_may_be_written_as_people_write_it(kind, base_url, url):
    provider = Provider(api="anthropic" if kind is Anthropic else "openai-chat", base_url=base_url)
    assert kind(Model("m", auth="a"), provider).url == url


@pytest.mark.parametrize(
    "url", ["http://h:port", "http://h:99999", "http://me:pw@h", "http://a..b"]
)
def test_a_bad_base_url_is_refused_at_load(server, url):
    with pytest.raises(StepwellError, match=r"providers\.local\.base_url"):
        model(server, "openai-chat", base_url=url)


def test_the_key_and_extra_headers_are_sent(server, api, monkeypatch):
    monkeypatch.setenv("KEY", "k-123\n")
    headers = {"Anthropic-Version": "2023-06-01"}
    call(model(server, api, Reply("Hi"), api_key_env="KEY", headers=headers))
    sent = server.requests("m")[0].headers
    assert sent["anthropic-version"] == "2023-06-01"
    if api == "anthropic":
        assert sent["x-api-key"] == "k-123"
    else:
        assert sent["authorization"] == "Bearer k-123"


@pytest.mark.parametrize("key", ["", "two\r\nlines", "clé-secrète"])
def test_a_missing_or_unfit_key_is_named_and_not_shown(server, monkeypatch, key):
    monkeypatch.setenv("MY_KEY", key)
    with pytest.raises(StepwellError, match=r"INVALID_CONFIG.*MY_KEY") as caught:
        model(server, "openai-chat", api_key_env="MY_KEY")
    assert not key or key not in str(caught.value)


def test_a_key_may_not_be_written_among_the_headers(server):
    with pytest.raises(StepwellError, match="api_key_env"):
        model(server, "openai-chat", headers={"Authorization": "Bearer x"})


def test_prompt_caching_is_one_setting(server):
    call(model(server, "anthropic", Reply("Hi"), prompt_cache=True))
    sent = server.requests("m")[0].json
    assert sent["cache_control"] == sent["system"][0]["cache_control"] == {"type": "ephemeral"}
    call(model(server, "anthropic", Reply("Hi")))
    assert "cache_control" not in json.dumps(server.requests("m")[0].json)


def test_settings_pass_through_beside_the_answers_format(server):
    given = {"top_k": 3, "output_config": {"effort": "low"}}
    call(
        model(server, "anthropic", Reply("{}"), settings=given, typed_answers="schema"),
        request(schema=CITY),
    )
    sent = server.requests("m")[0].json
    assert (sent["top_k"], sent["output_config"].keys()) == (3, {"effort", "format"})


@pytest.mark.parametrize("name", ["max_tokens", "max_output_tokens", "n", "n_predict", "model"])
def test_settings_cannot_outspend_the_ceiling(server, api, name):
    with pytest.raises(StepwellError, match=f"settings: remove '{name}'"):
        model(server, api, settings={name: 9})


def test_a_tool_comes_back_under_its_own_name(server, api):
    tools = [
        ToolSpec(name, "Do.", CITY) for name in ("crm.find", "crm/find", "crm_find", "x" * 128)
    ]

    def call_all(seen):
        return Reply(
            calls=[(tool.get("function", tool)["name"], {}) for tool in seen.json["tools"]]
        )

    reply = call(model(server, api, call_all), request(tools=tools))
    assert [made.name for made in reply.calls] == [tool.name for tool in tools]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sets(st.from_regex(r"a{1,2}(a{62})?[._/a-]{0,3}", fullmatch=True), max_size=12),
    st.text(max_size=80) | st.from_regex(r"a[._/ ]", fullmatch=True),
)
def test_names_on_the_wire_are_legal_and_never_clash(tools, invented):
    names = ToolNames(tools)
    wires = [names.to_wire(name) for name in tools | {invented}]
    assert all(re.fullmatch("[A-Za-z_][A-Za-z0-9_-]{0,63}", wire) for wire in wires)
    assert len(set(wires)) == len(wires)
    assert {names.from_wire(names.to_wire(name)) for name in tools} == tools
