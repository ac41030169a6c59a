"""A real `stepwell serve` in a fleet's project, and clients for it."""

import hashlib
import re
import socket

import httpx2

from tests.support.waiting import PATIENCE, wait_for

ROLES = {
    "reader": ["read"],
    "producer": ["submit"],
    "approver": ["approve"],
    "finance": ["read", "approve"],
    "not-admin": ["read", "submit", "approve"],
    "root": ["admin"],
    "prometheus": [],
}
GROUPS = {"asha": ["finance"], "bram": ["finance"]}
ROLES |= {name: ["read", "submit", "approve"] for name in GROUPS}
# The server hangs up after 5 s, and a request sent just then would be lost.
CLIENT = {"timeout": PATIENCE, "trust_env": False, "limits": httpx2.Limits(keepalive_expiry=2)}
FLOWER = "http://127.0.0.1:5555/"


def secret_of(name):
    return f"the-secret-of-{name}"


TOKENS = "".join(
    f"[server.tokens.{name}]\nroles = {roles}\ngroups = {GROUPS.get(name, [])}\n"
    f'sha256 = "{hashlib.sha256(secret_of(name).encode()).hexdigest()}"\n'
    for name, roles in ROLES.items()
)


class Api(httpx2.Client):
    """It asks as `root`, unless a request is given `headers=by(...)`."""

    def __init__(self, fleet, *options, env=None, command=("stepwell", "serve", "--port", "0")):
        self.fleet = fleet
        self.process = fleet.spawn(*command, *options, env=env)
        self.url = wait_for(self._printed_address, "the server to listen")[1]
        super().__init__(base_url=self.url, headers=by("root"), **CLIENT)

    def _printed_address(self):
        assert self.process.alive, self.process.log
        return re.search(r"Console: (http://[^/]+)/", self.process.log)

    def read(self, path, **params):
        reply = self.get(path, params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def raw_request(self, line, headers=""):
        """Send the head of a request, and return its open socket."""
        connection = socket.create_connection((self.base_url.host, self.base_url.port), PATIENCE)
        head = f"Host: localhost\r\nAuthorization: {self.headers['authorization']}\r\n{headers}"
        connection.sendall(f"{line} HTTP/1.1\r\n{head}\r\n".encode())
        return connection

    def blocked_readers(self):
        clients = self.fleet.redis.raw.client_list()
        return sum("b" in client["flags"] and client["cmd"] == "xread" for client in clients)

    def submit(self, agent, input="go", **options):
        """Submit over HTTP, and return the Python client's handle on the run."""
        reply = self.post("/v1/runs", json={"agent": agent, "input": input, **options})
        assert reply.status_code == 202, reply.text
        return self.fleet.client.run(reply.json()["id"])

    def outcome(self, run):
        return self.read(f"/v1/runs/{run.id}/wait", timeout=PATIENCE - 5)["outcome"]

    def finished(self, agent, input="go", **options):
        run = self.submit(agent, input, **options)
        assert self.outcome(run)
        return run

    def waiting(self, agent, input="go", **options):
        """Return a run, and the id of the approval that it waits for."""
        run = self.submit(agent, input, **options)
        return run, self.fleet.approvals(run)[0].id


def by(name):
    return {"Authorization": f"Bearer {secret_of(name)}"}


def refusal(reply):
    """The status, code and message of a reply that must be an error."""
    assert reply.headers["content-type"] == "application/json"
    assert reply.json().keys() == {"error"}, reply.text
    return reply.status_code, reply.json()["error"]["code"], reply.json()["error"]["message"]
