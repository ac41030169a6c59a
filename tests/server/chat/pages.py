"""The real npm clients in Node, and what each would show, in words that both share."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.server.end_users.tokens import bearer
from tests.support.waiting import wait_for


class Node:
    def __init__(self):
        program = shutil.which("node-with-chat-clients")
        assert program, "these tests need Node and two npm packages: `make test` installs them"
        command = [program, Path(__file__).with_name("pages.cjs")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, **pipes, encoding="utf-8")

    def call(self, page, method, *values, wait=True):
        order = {"page": page, "method": method, "values": values, "wait": wait}
        print(json.dumps(order), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline())
        assert "crash" not in reply, reply["crash"]
        return reply.get("value")

    def close(self):
        self.process.kill()
        self.process.communicate()


class Page:
    """One tab of a user's. What it is told to do goes on while the test does."""

    def __init__(self, node, protocol, user, agent, thread="t 1"):
        self.node, self.protocol, self.user, self.agent = node, protocol, user, agent
        self.thread, self.path = thread, f"/v1/chat/{protocol}/{agent}"
        place = {"url": user.api.url + self.path, "thread": thread, "headers": bearer(user.token)}
        self.number = node.call(None, "open", protocol, place)

    def do(self, method, *values):
        self.node.call(self.number, method, *values, wait=False)
        return self

    def say(self, text, *files):
        return self.do("say", text, [*map(_inline, files)])

    def reloaded(self):
        self.do("hangUp")
        return Page(self.node, self.protocol, self.user, self.agent, self.thread).do("load")

    def stop(self):
        return self.user.ask("DELETE", f"{self.path}/{self.thread}/stream").json()["cancelled"]

    def look(self):
        return self.node.call(self.number, "look")

    @property
    def lines(self):
        read = _vercel_lines if self.protocol == "vercel" else _ag_ui_lines
        return [*read(self.look())]

    @property
    def error(self):
        return wait_for(lambda: self.look().get("error"), "an error")

    @property
    def run(self):
        """The user's newest."""
        listed = wait_for(lambda: self.user.read("/v1/runs")["items"], "a run")
        return self.user.api.fleet.client.run(listed[0]["id"])

    def shows(self, *lines, busy=False):
        def is_so():
            return self.lines == [*lines] and self.look()["isBusy"] == busy

        try:
            wait_for(is_so, timeout=20)
        except AssertionError:
            pytest.fail(f"wanted {lines}, busy={busy}\nshown {self.lines}\n{self.look()}")
        return self


def _inline(file):
    data = base64.b64encode(file.data).decode()
    return {"name": file.name, "type": file.media_type, "data": data}


def _call(name, input, result):
    return f"{name}({', '.join(map(str, input.values()))}) {result}".strip()


def _vercel_lines(page):
    last = page["messages"][-1]["parts"] if page["messages"] else []
    for message in page["messages"]:
        for part in message["parts"]:
            if part["type"] == "text":
                yield f"{message['role']}: {part['text']}"
            elif part["type"] == "file":
                yield f"file: {part['mediaType']}"
            elif part["type"].startswith("tool-"):
                output = part.get("output")
                shown = output if isinstance(output, str) else output and json.dumps(output)
                results = {"output-available": f"= {shown or ''}", "output-error": "failed"}
                yield _call(part["type"][5:], part["input"], results.get(part["state"], ""))
    is_waiting = page["messages"] and page["messages"][-1].get("metadata", {}).get("status")
    for part in last if is_waiting == "waiting" and not page["isBusy"] else ():
        if part["type"] == "data-question" and part is last[-1]:
            yield f"question: {part['data']['question']}"
        elif part.get("state") == "approval-requested":
            yield "your approval"
    for message in page["messages"]:
        for part in message["parts"]:
            if part["type"] == "data-approval" and part["data"]["status"] == "awaited":
                yield f"awaited: {part['data']['tool']}"


def _ag_ui_lines(page):
    results = {one["toolCallId"]: one["content"] for one in page["messages"] if "toolCallId" in one}
    for message in (one for one in page["messages"] if one["role"] != "tool"):
        text, files = _split(message.get("content", ""))
        yield from files
        if text:
            yield f"{message['role']}: {text}"
        for call in message.get("toolCalls", ()):
            result, files = _split(results.get(call["id"], ""))
            result = json.dumps(json.loads(result)) if result.startswith("{") else result
            result = "failed" if result == "The call failed." else f"= {result}"
            name, input = (
                call["function"]["name"],
                json.loads(call["function"]["arguments"] or "{}"),
            )
            yield _call(name, input, result if call["id"] in results else "")
            yield from files
    for one in page["interrupts"] if not page["isBusy"] else ():
        yield (
            f"question: {one['message']}" if one["reason"] == "input_required" else "your approval"
        )
    for one in page["approvals"].values():
        if one["status"] == "awaited":
            yield f"awaited: {one['tool']}"


def _split(content):
    if isinstance(content, str):
        return content, []
    text = "".join(part.get("text", "") for part in content)
    return text, [f"file: {part['source']['mimeType']}" for part in content if "source" in part]
