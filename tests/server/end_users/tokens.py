"""An application's settings, and the tokens that it gives its users."""

import secrets
import time

import jwt

SECRET = "the-secret-that-the-shop-signs-with"
ENV = {"SHOP_JWT_SECRET": SECRET}
ORIGIN = "https://shop.example"
BUDGET = "SECRET-budget"
SETTINGS = f"""
[server]
cors_origins = ["{ORIGIN}"]

[server.jwt]
secret_env = "SHOP_JWT_SECRET"
audience = "stepwell"
issuer = "shop"
agents = ["helper", "team/helper", "echo", "guarded", "flaky", "typed", "broken", "triage",
    "unpublished", "screened", "usher", "audit"]
visible_tools = ["track", "crash", "photograph"]
budgets = ["{BUDGET}"]
file_bytes_per_hour = 6_000_000
limits = {{ max_tool_calls = 6 }}

[[server.jwt.staff]]
claim = "realm.roles"
value = "lead"
roles = ["read", "submit", "approve"]

[[server.jwt.staff]]
claim = "https://shop.example/team"
value = "money"
groups = ["finance"]
"""
LEAD = {"realm": {"roles": ["lead"]}}


def claims_of(user, **more):
    claims = {"sub": user, "aud": "stepwell", "iss": "shop", "exp": int(time.time()) + 900} | more
    return {name: value for name, value in claims.items() if value is not None}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def token_of(user, **more):
    return jwt.encode(claims_of(user, **more), SECRET)


class User:
    """Somebody new, so that no test meets another's runs or sessions."""

    def __init__(self, api, **claims):
        self.id = f"user-{secrets.token_hex(4)}"
        self.api, self.token = api, token_of(self.id, **claims)

    def ask(self, method, path, **options):
        headers = bearer(self.token) | options.pop("headers", {})
        return self.api.request(method, path, headers=headers, **options)

    def read(self, path, **params):
        reply = self.ask("GET", path, params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def submit(self, agent, input="go", **options):
        reply = self.ask("POST", "/v1/runs", json={"agent": agent, "input": input, **options})
        assert reply.status_code == 202, reply.text
        return self.api.fleet.client.run(reply.json()["id"])

    def upload(self, file):
        reply = self.ask("POST", "/v1/files", content=file.data, params={"name": file.name})
        assert reply.status_code == 201, reply.text
        return reply.json()["id"]

    def finished(self, agent, input="go", **options):
        run = self.submit(agent, input, **options)
        assert self.api.outcome(run)
        return run
