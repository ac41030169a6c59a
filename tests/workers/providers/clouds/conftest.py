"""The clouds' libraries, kept to one loopback server that hands out credentials."""

import json
import os
import socket
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from stepwell_workers.providers.clouds.credentials import refresher_for
from tests.support.background import InBackground
from tests.support.waiting import PATIENCE

_AMBIENT = ("AWS_", "AZURE_", "GOOGLE_", "GCE_", "CLOUDSDK_", "IDENTITY_", "MSI_", "BOTO_")


class Issuer(InBackground, ThreadingHTTPServer):
    """Answers as Azure's managed identity, AWS's container endpoint and Google's token URI do."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lifetime, self.status, self.asked = 3600, 200, []
        self.open = threading.Event()
        self.open.set()

    @property
    def newest(self):
        return f"issued-credential-{len(self.asked)}"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        issuer = self.server
        form = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        issuer.asked.append(f"{self.path} {form}")
        token, expires = issuer.newest, int(time.time() + issuer.lifetime)
        issuer.open.wait(PATIENCE)
        granted = {
            "access_token": token,
            "expires_in": issuer.lifetime,
            "expires_on": expires,
            "AccessKeyId": "ASIAEXAMPLE",
            "SecretAccessKey": f"secret-of-{token}",
            "Token": token,
            "Expiration": datetime.fromtimestamp(expires, UTC).isoformat(),
        }
        body = json.dumps(granted if issuer.status == 200 else {"error": "invalid_grant"}).encode()
        self.send_response(issuer.status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET


@pytest.fixture(scope="module")
def private_key():
    key, form = rsa.generate_private_key(65537, 2048), serialization.PrivateFormat.PKCS8
    return key.private_bytes(
        serialization.Encoding.PEM, form, serialization.NoEncryption()
    ).decode()


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """A library that looks for any other host finds none, and fails the test."""
    strays, resolve = [], socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            strays.append(host)
            raise OSError(f"{host} is not the loopback")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert strays == []


@pytest.fixture(autouse=True)
def issuer(only_loopback, monkeypatch, tmp_path, private_key):
    for name in list(os.environ):
        if name.startswith(_AMBIENT) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    with Issuer() as server:
        account = {
            "type": "service_account",
            "project_id": "shop",
            "client_email": "worker@shop.example",
            "private_key": private_key,
            "token_uri": f"{server.url}/google",
        }
        (tmp_path / "account.json").write_text(json.dumps(account))
        for name, value in {
            "HOME": str(tmp_path),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{server.url}/aws",
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": f"{server.url}/azure",
            "IDENTITY_HEADER": "proof",
            "NO_GCE_CHECK": "true",
            "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "account.json"),
        }.items():
            monkeypatch.setenv(name, value)
        refresher_for.cache_clear()
        yield server
        server.open.set()
        for thread in threading.enumerate():
            if thread.name.endswith("-credentials"):
                thread.join(PATIENCE)
        refresher_for.cache_clear()
