"""Each cloud's credentials, which its own library finds, keeps and refreshes."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import httpx2

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.errors import invalid_config
from stepwell_shared.settings import Provider
from stepwell_workers.providers.clouds.refresher import Refresher

AZURE_SCOPE = "https://ai.azure.com/.default"
GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class Authorization(NamedTuple):
    """The headers that let one request in, and what in them no error may repeat."""

    headers: dict[str, str]
    secret: str


class CloudCredentials:
    """Nothing is looked for until the first call."""

    def __init__(self, alias: str, provider: Provider) -> None:
        assert provider.cloud
        self._provider = provider
        try:
            import_module(_CLOUDS[provider.cloud].library)
        except ImportError:
            cure = f"install the extra: pip install 'stepwell[{provider.cloud}]'"
            raise invalid_config(
                f"providers.{alias}.cloud", f"for its credentials, {cure}. Or set api_key_env."
            ) from None
        self._refresher = refresher_for(provider.cloud)

    def authorize(
        self, url: httpx2.URL, body: bytes, deadline: float, cancellation: Cancellation
    ) -> Authorization:
        current = self._refresher.current(deadline, cancellation)
        if isinstance(current, Authorization):
            return current
        return _signed(current, self._provider.region, url, body)


@cache
def refresher_for(cloud: str) -> Refresher:
    """A worker has one identity in a cloud, however many models it calls there."""
    return Refresher(cloud, _CLOUDS[cloud].find)


def _azure() -> Callable[[], Authorization]:
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    get_token = get_bearer_token_provider(DefaultAzureCredential(), AZURE_SCOPE)

    def current() -> Authorization:
        token = get_token()
        return Authorization({"authorization": f"Bearer {token}"}, token)

    return current


def _google() -> Callable[[], Authorization]:
    import google.auth
    from google.auth.transport.requests import Request

    credentials: Any = google.auth.default(scopes=[GOOGLE_SCOPE])[0]

    def current() -> Authorization:
        if not credentials.valid:
            credentials.refresh(Request())
        headers: dict[str, str] = {}
        credentials.apply(headers)
        return Authorization(headers, credentials.token)

    return current


def _aws() -> Callable[[], Any]:
    import boto3
    from botocore.exceptions import NoCredentialsError

    if (credentials := boto3.Session().get_credentials()) is None:
        raise NoCredentialsError
    current: Callable[[], Any] = credentials.get_frozen_credentials
    return current


def _signed(keys: Any, region: str | None, url: httpx2.URL, body: bytes) -> Authorization:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    service = "bedrock-mantle" if "bedrock-mantle" in url.host else "bedrock"
    request = AWSRequest("POST", str(url), data=body)
    SigV4Auth(keys, service, region).add_auth(request)
    # To a wrong signature AWS answers with the headers that it was sent.
    return Authorization(dict(request.headers), keys.token or keys.access_key)


class _Cloud(NamedTuple):
    library: str
    find: Callable[[], Callable[[], Any]]


_CLOUDS = {
    "azure": _Cloud("azure.identity", _azure),
    "bedrock": _Cloud("boto3", _aws),
    "vertex": _Cloud("google.auth.transport.requests", _google),
}
