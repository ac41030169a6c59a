"""Each cloud's addresses, signing and refresh, through its own library."""

import hmac
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from time import monotonic

import httpx2
import pytest

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.definitions.models import Model
from stepwell_shared.errors import StepwellError
from stepwell_shared.settings import Provider
from stepwell_workers.providers.clouds.credentials import CloudCredentials
from stepwell_workers.providers.http_model import _APIS
from tests.support.provider_server import Failure, Reply
from tests.support.waiting import PATIENCE, wait_for
from tests.workers.providers.sdk_types import check_request
from tests.workers.providers.wire import call, failure, model, request

CLOUDS = {
    "azure": {"cloud": "azure"},
    "bedrock": {"cloud": "bedrock", "region": "eu-west-1"},
    "vertex": {"cloud": "vertex", "region": "europe-west1", "project": "shop"},
}
every_cloud = pytest.mark.parametrize("cloud", CLOUDS)


def credential_in(seen):
    return seen.headers.get("x-amz-security-token") or seen.headers["authorization"].split()[1]


def signature_due(seen, secret):
    """Signature Version 4, worked out from what arrived."""
    scope, names = re.search(
        r"/(\S+), SignedHeaders=(\S+),", seen.headers["authorization"]
    ).groups()
    headers = "".join(f"{name}:{seen.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", seen.path, "", headers, names, sha256(seen.body).hexdigest()])
    digest, key = sha256(canonical.encode()).hexdigest(), f"AWS4{secret}".encode()
    signed = "\n".join(["AWS4-HMAC-SHA256", seen.headers["x-amz-date"], scope, digest])
    for part in [*scope.split("/"), signed]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


@every_cloud
def test_each_api_is_called_with_the_cloud_s_credential(server, issuer, cloud, api, streamed):
    adapter = model(server, api, Reply("Hi"), **CLOUDS[cloud])
    assert issuer.asked == []
    assert call(adapter, streamed=streamed).text == "Hi"
    [seen] = server.requests("m")
    assert credential_in(seen) == issuer.newest
    assert "x-api-key" not in seen.headers
    if cloud == "azure":
        assert httpx2.URL(issuer.asked[0].strip()).params["resource"] == "https://ai.azure.com"
    if cloud == "bedrock":
        authorization = seen.headers["authorization"]
        assert "/eu-west-1/bedrock/aws4_request, SignedHeaders=host;" in authorization
        assert authorization.endswith(signature_due(seen, f"secret-of-{issuer.newest}"))


@every_cloud
def test_a_credential_is_shared_and_kept_until_it_nears_its_end(server, issuer, cloud):
    first, second = (model(server, "openai-chat", Reply("Hi"), **CLOUDS[cloud]) for _ in range(2))
    issuer.lifetime = 120
    call(first)
    issuer.lifetime = 7200
    for adapter in (first, second, first):
        call(adapter)
    short, *long = map(credential_in, server.requests("m"))
    assert long == [issuer.newest] * 3 and short != issuer.newest


@every_cloud
def test_a_refresh_that_hangs_holds_no_call_past_its_time_or_its_cancel(server, issuer, cloud):
    issuer.open.clear()
    patient = model(server, "openai-chat", Reply("Hi"), **CLOUDS[cloud])
    hasty = model(server, "openai-chat", Reply("Hi"), timeout=0.05, **CLOUDS[cloud])
    cancellation = Cancellation()
    with ThreadPoolExecutor() as threads:
        waiting = [threads.submit(call, patient) for _ in range(3)]
        cancelled = threads.submit(failure, patient, request(cancellation=cancellation))
        wait_for(lambda: issuer.asked)
        cancellation.cancel()
        assert not cancelled.result(PATIENCE).billed
        error = failure(hasty)
        assert (error.reason, error.retryable, error.billed) == ("unavailable", True, False)
        issuer.open.set()
        assert [one.result(PATIENCE).text for one in waiting] == ["Hi"] * 3
    assert (len(issuer.asked), len(server.requests("m"))) == (1, 3)


@every_cloud
def test_a_refused_refresh_costs_nothing_and_is_tried_again(server, issuer, cloud, monkeypatch):
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    adapter = model(server, "openai-chat", Reply("Hi"), **CLOUDS[cloud])
    issuer.status = 400
    error = failure(adapter)
    assert (error.reason, error.retryable, error.billed) == ("authentication", True, False)
    assert f"no credentials for {cloud}" in error.message
    issuer.status = 200
    assert call(adapter).text == "Hi"


@every_cloud
def test_an_echoed_credential_is_scrubbed(server, cloud):
    def echo(seen):
        return Failure(403, f"Not for token:{credential_in(seen)} today")

    assert failure(model(server, "anthropic", echo, **CLOUDS[cloud])).message.endswith(
        "[key] today"
    )


@every_cloud
def test_a_missing_extra_is_named_and_a_key_needs_none(server, issuer, cloud, monkeypatch):
    for library in ("azure.identity", "boto3", "google.auth.transport.requests"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(StepwellError, match=rf"INVALID_CONFIG.*pip install 'stepwell\[{cloud}\]'"):
        model(server, "anthropic", **CLOUDS[cloud])
    monkeypatch.setenv("KEY", "k-123")
    call(model(server, "anthropic", Reply("Hi"), api_key_env="KEY", **CLOUDS[cloud]))
    header, value = (
        ("x-api-key", "k-123") if cloud == "azure" else ("authorization", "Bearer k-123")
    )
    assert (server.requests("m")[0].headers[header], issuer.asked) == (value, [])


def test_claude_at_vertex_is_named_in_the_path(server, streamed):
    name = "claude-haiku-4-5@20251001"
    adapter = model(
        server, "anthropic", Reply("Hi"), id=name, prompt_cache=True, **CLOUDS["vertex"]
    )
    call(adapter, streamed=streamed)
    [seen] = server.requests(name)
    method = "streamRawPredict" if streamed else "rawPredict"
    place = "/v1/projects/shop/locations/europe-west1"
    assert seen.path == f"{place}/publishers/anthropic/models/{name}:{method}"
    assert seen.json.pop("anthropic_version") == "2026-10-21"
    assert not seen.json.keys() & {"model", "cache_control"}
    assert seen.messages[-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}
    seen.json["model"] = name
    check_request(seen)


def test_bedrock_s_other_endpoint_is_signed_for_its_own_service():
    credentials = CloudCredentials("aws", Provider(api="anthropic", **CLOUDS["bedrock"]))
    url = httpx2.URL("https://bedrock-mantle.eu-west-1.api.aws/anthropic/v1/messages")
    headers, _ = credentials.authorize(url, b"{}", monotonic() + PATIENCE, Cancellation())
    assert "/eu-west-1/bedrock-mantle/" in headers["Authorization"]


@pytest.mark.parametrize(
    ("api", "place", "url"),
    [
        ("anthropic", {}, "bedrock-runtime.eu-west-1.amazonaws.com/anthropic/v1/messages"),
        ("openai-responses", {}, "bedrock-runtime.eu-west-1.amazonaws.com/openai/v1/responses"),
        (
            "openai-chat",
            {"region": "global"},
            "aiplatform.googleapis.com/v1/projects/shop/locations/global/endpoints/openapi"
            "/chat/completions",
        ),
        (
            "anthropic",
            {"region": "eu"},
            "aiplatform.eu.rep.googleapis.com/v1/projects/shop/locations/eu/publishers/anthropic"
            "/models/m:rawPredict",
        ),
        (
            "openai-responses",
            {"region": "us-east5"},
            "us-east5-aiplatform.googleapis.com/v1/projects/shop/locations/us-east5"
            "/publishers/openai/v1/responses",
        ),
    ],
)
def test_a_cloud_s_address_follows_from_its_region(api, place, url):
    provider = Provider(api=api, **CLOUDS["vertex" if place else "bedrock"] | place)
    assert _APIS[api](Model("m", auth="a"), provider).url == f"https://{url}"


@pytest.mark.parametrize(
    ("cloud", "api", "host", "path"),
    [
        ("azure", "openai-responses", "shop.openai.azure.com", "/openai/v1/responses"),
        ("azure", "anthropic", "shop.services.ai.azure.com", "/anthropic/v1/messages"),
        ("bedrock", "anthropic", "private.example", "/anthropic/v1/messages"),
        ("bedrock", "openai-chat", "bedrock-mantle.eu-west-1.api.aws", "/v1/chat/completions"),
        ("vertex", "anthropic", "private.example", "/v1/projects/shop/"),
    ],
)
@pytest.mark.parametrize("end", ["", "/"])
def test_an_endpoint_that_is_only_a_host_gets_the_cloud_s_path(cloud, api, host, path, end):
    provider = Provider(api=api, base_url=f"https://{host}{end}", **CLOUDS[cloud])
    url = _APIS[api](Model("m", auth="a"), provider).url
    assert str(url).startswith(f"https://{host}{path}")
