import gc
import json
import select
import socket
import ssl
import subprocess
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event
from time import monotonic

import httpx2
import pytest

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.definitions.models import ModelError
from stepwell_shared.errors import StepwellError
from stepwell_shared.records.messages import Message
from stepwell_workers.providers.transport.endpoints import Endpoint
from stepwell_workers.providers.transport.routes import tls_context
from tests.support.background import in_background
from tests.support.provider_server import Failure, ProviderServer, Raw, Reply
from tests.support.waiting import wait_for
from tests.workers.providers.wire import call, failure, model, request


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "loopback.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=loopback"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", path, "-out", f"{path}.crt"]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    return f"{path}.crt", path


def serving_context(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    return context


@pytest.fixture
def secure(certificate):
    tls_context.cache_clear()
    with ProviderServer(serving_context(certificate)) as running:
        yield running
    tls_context.cache_clear()


def cancelled_midway(server, reply, streamed):
    cancellation = Cancellation()
    adapter = model(server, "openai-chat", reply, Reply("Next"), timeout=100)
    with ThreadPoolExecutor() as pool:
        calling = pool.submit(failure, adapter, request(cancellation=cancellation), streamed)
        [seen] = server.wait_for("m")
        cancellation.cancel()
        assert seen.closed.wait(10)
        assert not calling.result(10).retryable
    assert call(adapter).text == "Next"


@pytest.mark.parametrize("reply", [Reply(wait=Event()), Reply(["Some", Event()])])
def test_a_cancel_hangs_up_before_the_headers_and_after(server, reply):
    cancelled_midway(server, reply, streamed=True)


def test_a_cancel_hangs_up_over_tls(secure, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", certificate[0])
    cancelled_midway(secure, Reply(wait=Event()), streamed=False)


def test_an_unknown_certificate_gets_no_request(secure):
    error = failure(model(secure, "openai-chat", Reply("Hi")))
    assert "CERTIFICATE_VERIFY_FAILED" in error.message
    assert not error.billed
    assert not secure.requests("m")


def test_a_call_cancelled_beforehand_is_never_sent(server):
    cancellation = Cancellation()
    cancellation.cancel()
    adapter = model(server, "openai-chat", Reply("Hi"))
    call(adapter)
    assert not failure(adapter, request(cancellation=cancellation)).billed
    assert len(server.requests("m")) == 1


def test_a_reader_that_raises_hangs_up_and_keeps_its_own_exception(server):
    def refuse(piece):
        raise LookupError(piece)

    with pytest.raises(LookupError):
        model(server, "openai-chat", Reply(["Some", Event()])).stream(request(), refuse)
    assert server.requests("m")[0].closed.wait(10)


def test_one_connection_serves_calls_streams_and_errors(server, api):
    adapter = model(server, api, Reply("a"), Reply("b"), Failure(500), Reply("c"))
    call(adapter), call(adapter, streamed=True), failure(adapter), call(adapter)
    assert len({seen.port for seen in server.requests("m")}) == 1


def test_a_stream_left_open_after_its_end_does_not_hold_the_call(server):
    left_open = Raw(
        [b'data: {"choices": [{"delta": {}}]}\n\ndata: [DONE]\n\n', Event()],
        content_type="text/event-stream",
    )
    call(model(server, "openai-chat", left_open, timeout=1000), streamed=True)
    assert server.requests("m")[0].closed.wait(10)


def test_calls_at_once_each_get_their_own_reply(server):
    everyone = Event()
    adapter = model(
        server, "openai-chat", lambda r: Reply(r.messages[-1]["content"], wait=everyone)
    )
    words = [f"word {n}" for n in range(60)]
    with ThreadPoolExecutor(len(words)) as pool:
        replies = pool.map(lambda word: call(adapter, request(Message("user", word))), words)
        server.wait_for("m", len(words))
        everyone.set()
        assert [reply.text for reply in replies] == words


def test_a_long_request_arrives_whole(server):
    text = "é" * 1_000_000
    call(model(server, "openai-chat", Reply("Hi")), request(Message("user", text)))
    assert server.requests("m")[0].messages[-1]["content"] == text


def test_the_proxy_variables_are_honoured(server, monkeypatch):
    with ProviderServer() as proxy:
        proxy.script("m", Reply("By proxy"))
        monkeypatch.setenv("http_proxy", f"http://me:pw@127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("no_proxy", "")
        assert call(model(server, "openai-chat", Reply("Direct"))).text == "By proxy"
        [seen] = proxy.requests("m")
        assert seen.path == f"{server.url}/chat/completions"
        assert seen.headers["proxy-authorization"] == "Basic bWU6cHc="
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert call(model(server, "openai-chat", Reply("Direct"))).text == "Direct"


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(server, monkeypatch):
    monkeypatch.setenv("http_proxy", "socks5://me:hunter2@127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(StepwellError, match="HTTP_PROXY") as caught:
        model(server, "openai-chat")
    assert "hunter2" not in str(caught.value)


class Tunnel(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers["proxy-authorization"]))
        if not self.headers["proxy-authorization"]:
            self.send_error(407)
            return
        with socket.create_connection(self.server.target) as target, suppress(OSError):
            self.send_response(200)
            self.end_headers()
            others = {self.connection: target, target: self.connection}
            while ready := select.select([*others], [], [], 5)[0]:
                if not (data := ready[0].recv(65536)):
                    break
                others[ready[0]].sendall(data)


@contextmanager
def tunnel_to(secure, certificate, monkeypatch, scheme="http", login=""):
    proxy = ThreadingHTTPServer(("127.0.0.1", 0), Tunnel)
    proxy.seen, proxy.target, proxy.block_on_close = [], secure.server_address, False
    if scheme == "https":
        proxy.socket = serving_context(certificate).wrap_socket(proxy.socket, server_side=True)
    monkeypatch.setenv("SSL_CERT_FILE", certificate[0])
    monkeypatch.setenv("https_proxy", f"{scheme}://{login}127.0.0.1:{proxy.server_port}")
    monkeypatch.setenv("no_proxy", "")
    with in_background(proxy):
        yield proxy.seen


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_tls_goes_through_one_tunnel_and_only_the_proxy_gets_its_password(
    secure, certificate, monkeypatch, scheme
):
    with tunnel_to(secure, certificate, monkeypatch, scheme, "me:pw@") as tunnels:
        adapter = model(secure, "openai-chat", Reply("One"), Reply("Two"))
        assert [call(adapter).text, call(adapter, streamed=True).text] == ["One", "Two"]
    assert tunnels == [(f"127.0.0.1:{secure.server_port}", "Basic bWU6cHc=")]
    for seen in secure.requests("m"):
        assert seen.path == "/v1/chat/completions"
        assert "proxy-authorization" not in seen.headers


def test_a_tunnel_that_is_refused_costs_nothing(secure, certificate, monkeypatch):
    with tunnel_to(secure, certificate, monkeypatch):
        error = failure(model(secure, "openai-chat", Reply("Hi")))
    assert "through the proxy" in error.message and "407" in error.message
    assert not error.billed


def test_a_connection_that_the_server_closed_while_idle_gets_no_request(server):
    reply = json.dumps({"choices": [{"message": {"content": "One"}, "finish_reason": "stop"}]})
    head = f"HTTP/1.1 200 OK\r\ncontent-length: {len(reply)}\r\n\r\n"
    adapter = model(server, "openai-chat", Raw([(head + reply).encode()], None), Reply("Two"))
    assert call(adapter).text == "One"
    wait_for(lambda: adapter._endpoint._idle[0].was_hung_up_on)
    assert call(adapter).text == "Two"


@pytest.mark.parametrize("token", ["secret\r\nx-added: 1", "secret\n", "secrét"])
def test_a_token_that_no_header_can_hold_is_neither_sent_nor_quoted(server, token):
    url = httpx2.URL(server.url)
    with pytest.raises(ModelError, match="'authorization'") as caught:
        Endpoint(url, {}, 5).post(
            url, {"authorization": token}, b"{}", monotonic() + 5, Cancellation(), pytest.fail
        )
    assert "secr" not in caught.value.message
    assert not caught.value.billed


def test_a_closed_connection_is_freed_without_the_collector(server):
    server.script("freed", Reply("unread"))
    url, seen = httpx2.URL(f"{server.url}/chat/completions"), []

    def hang_up(connection):
        seen.extend(map(weakref.ref, (connection, connection.response)))
        connection.abort()

    gc.disable()
    try:
        Endpoint(url, {}, 30).post(
            url, {}, b'{"model": "freed"}', monotonic() + 30, Cancellation(), hang_up
        )
        assert [one() for one in seen] == [None, None]
    finally:
        gc.enable()
