"""Which of an application's tokens are taken, and as whom."""

import asyncio
import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from stepwell import StepwellError
from stepwell.server.access import key_sets
from stepwell.server.access.tokens import Keyring
from stepwell.server.errors import Refused
from stepwell_shared.settings import Server, load_settings
from tests.server.deployment import by, refusal
from tests.server.end_users.tokens import LEAD, ORIGIN, SECRET, User, bearer, claims_of, token_of
from tests.support.background import InBackground

REFUSED = {
    "expired": (lambda: token_of("ana", exp=int(time.time()) - 60), "expired"),
    "for ever": (lambda: token_of("ana", exp=None), "no `exp`"),
    "odd expiry": (lambda: token_of("ana", exp=[1]), "malformed"),
    "early": (lambda: token_of("ana", nbf=int(time.time()) + 600), "not valid yet"),
    "another audience": (lambda: token_of("ana", aud="mail"), "`aud`"),
    "no audience": (lambda: token_of("ana", aud=None), "`aud`"),
    "another issuer": (lambda: token_of("ana", iss="sh"), "`iss`"),
    "another secret": (lambda: jwt.encode(claims_of("ana"), "x" * 32), "not signed"),
    "unsigned": (lambda: jwt.encode(claims_of("ana"), None, "none"), "not signed"),
    "garbage": (lambda: "a.b.c", "malformed"),
    **{
        f"user {user!r:.12}": (lambda user=user: token_of(user), "`sub` is not a user's id")
        for user in (None, "", True, ["ana"], "a\nb", "\ud800", "x" * 257)
    },
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_token_gets_401_with_its_fault(shop, case):
    make, words = REFUSED[case]
    status, _, message = refusal(shop.get("/v1/me", headers=bearer(make())))
    assert status == 401 and words in message


def me(shop, user, **claims):
    return shop.get("/v1/me", headers=bearer(token_of(user, **claims)))


def test_no_claim_gives_a_role_or_a_group_unless_the_settings_map_it(shop):
    grand = {"roles": ["admin"], "scope": "admin", "groups": ["finance"], "role": "lead"}
    near = [{"realm": {"roles": one}} for one in ("leader", ["admin"], {"lead": 1}, [["lead"]])]
    team = {"https://shop.example/team": "money"}
    for claims in (grand, team, *near):
        assert me(shop, 7, **claims).json() == {
            "name": "end-user:7",
            "roles": [],
            "groups": [],
            "tenant": None,
        }
    assert me(shop, "ana", **LEAD, **team).json() == {
        "name": "ana",
        "roles": ["read", "submit", "approve"],
        "groups": ["finance"],
        "tenant": None,
    }


@pytest.mark.parametrize("name", ["finance", "admin", "stepwell", "end-user:ana"])
def test_a_token_cannot_pose_as_another_actor(shop, name):
    assert refusal(me(shop, name, **LEAD))[0] == 401
    assert me(shop, name).json()["name"] == f"end-user:{name}"


def test_staff_cannot_approve_what_they_asked_for_as_an_end_user(shop):
    user = User(shop)
    approve = (
        f"/v1/approvals/{shop.fleet.approvals(user.submit('helper', 'transfer'))[0].id}/approve"
    )
    assert refusal(shop.post(approve, headers=bearer(token_of(user.id, **LEAD))))[0] == 403
    assert shop.post(approve, headers=bearer(token_of("lea", **LEAD))).json()["actor"] == "lea"


def test_only_a_listed_origin_may_send_a_token_and_read_the_answer(shop):
    asking = {"Access-Control-Request-Method": "POST", "Authorization": ""}
    asking |= {"Access-Control-Request-Headers": "authorization,content-type"}
    allowed = shop.options("/v1/runs", headers=asking | {"Origin": ORIGIN})
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, ORIGIN)
    assert "access-control-allow-credentials" not in allowed.headers
    for origin in (f"{ORIGIN}.evil.example", "http://shop.example", "null"):
        for reply in (
            shop.options("/v1/runs", headers=asking | {"Origin": origin}),
            shop.get("/v1/me", headers=by("root") | {"Origin": origin}),
        ):
            assert "access-control-allow-origin" not in reply.headers
    expired = shop.get("/v1/me", headers=bearer(token_of("ana", exp=1)) | {"Origin": ORIGIN})
    assert (expired.status_code, expired.headers["access-control-allow-origin"]) == (401, ORIGIN)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('cors_origins = ["*"]', "is no origin"),
        ('cors_origins = ["https://shop.example/"]', "is no origin"),
        ('cors_origins = ["https://shop.example:443"]', "is no origin"),
        ('jwt = { audience = "a" }', "exactly one of"),
        ('jwt = { secret_env = "S" }', "audience"),
        ('jwt = { audience = "a", jwks_url = "http://keys.example/" }', "https://"),
        (
            'jwt = { audience = "a", secret_env = "S", limits = { max_cost = 1 } }',
            "max_cost_micros",
        ),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, settings, words):
    (tmp_path / "stepwell.toml").write_text(f"[server]\n{settings}\n")
    with pytest.raises(StepwellError, match=words):
        load_settings(tmp_path)


@pytest.mark.parametrize("secret", ["", "short", f"ssh-rsa {'A' * 40}"])
def test_a_secret_that_could_be_guessed_or_is_public_stops_the_server(monkeypatch, secret):
    monkeypatch.setenv("S", secret)
    with pytest.raises(StepwellError, match=r"INVALID_CONFIG: server\.jwt: S "):
        Keyring(Server(jwt={"secret_env": "S", "audience": "stepwell"}))


def test_a_budget_can_be_named_after_the_user_of_any_claim(monkeypatch):
    monkeypatch.setenv("S", SECRET)
    settings = {"user_claim": "uid", "agents": ["a"], "budgets": ["user:{user}"]}
    keyring = Keyring(Server(jwt={"secret_env": "S", "audience": "stepwell", **settings}))
    caller = asyncio.run(keyring.identify(f"Bearer {token_of('ana', uid=91)}"))
    options = caller.submit_options("a", {})
    assert (options["user_id"], options["budgets"]) == ("91", ["user:91"])


CUT_OFF = b'{"ke'


class Issuer(InBackground, ThreadingHTTPServer):
    """Publishes keys on loopback."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Publisher)
        self.keys, self.published, self.fetches, self.garbage = {}, [], 0, None
        url = f"http://127.0.0.1:{self.server_port}/keys"
        self.keyring = Keyring(Server(jwt={"jwks_url": url, "audience": "stepwell"}))

    def add(self, id, algorithm, key):
        public = key if isinstance(key, str) else key.public_key()
        published = jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True)
        self.keys[id] = key, algorithm
        self.published.append(published | {"kid": id})

    async def status(self, id, signed_with=None):
        key, algorithm = signed_with or self.keys[id]
        token = jwt.encode(claims_of("ana"), key, algorithm, headers={"kid": id})
        try:
            assert (await self.keyring.identify(f"Bearer {token}")).user_id == "ana"
        except Refused as refused:
            return refused.status
        return 200


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetches += 1
        self.send_response(200)
        if self.server.garbage == CUT_OFF:
            self.send_header("Content-Length", "100")
        self.end_headers()
        self.wfile.write(
            self.server.garbage or json.dumps({"keys": self.server.published}).encode()
        )

    def log_message(self, *arguments):
        pass


@pytest.fixture
def issuer(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Issuer() as server:
        server.add("first", "ES256", ec.generate_private_key(ec.SECP256R1()))
        yield server


def test_published_keys_decide_the_algorithm_and_a_published_secret_signs_nothing(issuer):
    issuer.add("rsa", "RS256", rsa.generate_private_key(65537, 2048))
    issuer.add("ed", "EdDSA", ed25519.Ed25519PrivateKey.generate())
    issuer.add("shared", "HS256", SECRET)

    async def check():
        assert [await issuer.status(id) for id in issuer.keys] == [200, 200, 200, 401]
        assert await issuer.status("rsa", (SECRET, "HS256")) == 401
        assert await issuer.status("rsa", issuer.keys["first"]) == 401

    asyncio.run(check())


def test_a_crowd_and_made_up_key_ids_cost_the_issuer_one_fetch(issuer, monkeypatch):
    monkeypatch.setattr(key_sets, "LEAST_PAUSE", 3600)

    async def check():
        assert set(await asyncio.gather(*(issuer.status("first") for _ in range(20)))) == {200}
        for number in range(20):
            assert await issuer.status(f"made-up-{number}", issuer.keys["first"]) == 401

    asyncio.run(check())
    assert issuer.fetches == 1


def test_a_new_key_is_learnt_at_its_first_use_and_a_withdrawn_one_forgotten(issuer, monkeypatch):
    monkeypatch.setattr(key_sets, "LEAST_PAUSE", 0)

    async def check():
        assert await issuer.status("first") == 200
        issuer.published.clear()
        issuer.add("second", "EdDSA", ed25519.Ed25519PrivateKey.generate())
        assert (await issuer.status("second"), await issuer.status("first")) == (200, 401)

    asyncio.run(check())


@pytest.mark.parametrize("garbage", [b"<html>", b"[]", b'{"keys": [7]}', b"\xff", CUT_OFF])
def test_known_keys_outlast_an_issuer_s_outage_for_a_while(issuer, monkeypatch, caplog, garbage):
    monkeypatch.setattr(key_sets, "LEAST_PAUSE", 0)

    async def check():
        assert await issuer.status("first") == 200
        issuer.garbage = garbage
        assert await issuer.status("unknown", issuer.keys["first"]) == 401
        assert (issuer.fetches, await issuer.status("first")) == (2, 200)
        assert "jwks_url gave no keys" in caplog.text
        monkeypatch.setattr(key_sets, "LONGEST_USE", 0)
        assert await issuer.status("first") == 503

    asyncio.run(check())
