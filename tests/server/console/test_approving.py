"""Approving, editing and rejecting, in Chromium and in Firefox."""

import ssl
import subprocess

import pytest

from tests.server.agents import payment, refund_of
from tests.server.console.browsers import PHONE
from tests.server.console.proxy import Proxy
from tests.server.deployment import by

DECISION = r"POST /v1/approvals/"


def paid(api, run, tool="refund"):
    api.outcome(run)
    return [made["amount"] for made in api.fleet.ledger(tool, run)]


def test_the_second_tap_on_next_request_pays_nothing(api, open_tab, network):
    (first, id), (second, _) = (api.waiting("clerk", refund_of(amount)) for amount in (11, 22))
    tab = open_tab(f"approvals/{id}", size=PHONE)
    approve = tab.spot("Approve", must_work=True)
    tab.click(*approve)
    tab.click(*approve)
    tab.expect(".decided.good", "Approved by root", "refunded 11")
    with tab.at_once():
        tab.press("Next request")
        tab.expect(".request", "amount 22")
        tab.click(*tab.spot("Approve"))
    reject = tab.spot("Reject", must_work=True)
    with tab.at_once():
        tab.click(*reject)
        tab.click(*tab.spot("Reject call"))
    tab.fill("Reason", "Not our fault.")
    assert len(network.changes) == 1 and paid(api, first) == [11]
    assert tab.run("() => document.documentElement.scrollWidth") <= PHONE["width"]
    tab.press("Reject call")
    tab.expect(".decided", "Rejected by root", "did not run")
    assert paid(api, second) == [] and "Not our fault." in api.outcome(second)["output"]


def test_the_second_tap_on_a_dialogs_cancel_pays_nothing(api, open_tab, network):
    _, id = api.waiting("clerk", refund_of(80))
    tab = open_tab(f"approvals/{id}", size=PHONE)
    tab.press("Reject")
    with tab.at_once():
        tab.press("Cancel")
        tab.expect_no("dialog")
        tab.click(*tab.spot("Approve"))
    tab.spot("Approve", must_work=True)
    assert network.changes == []


def test_while_another_request_loads_the_last_one_cannot_be_paid(api, open_tab, network):
    (first, _), (second, _) = (api.waiting("clerk", refund_of(amount)) for amount in (11, 22))
    tab = open_tab()
    approve = tab.spot("Approve", must_work=True)
    with network.holding("GET /v1/"):
        tab.pick("amount: 22")
        tab.click(*approve)
        assert tab.count(".request") == 0 and network.changes == []
    tab.expect(".request", "amount 22")
    tab.press("Approve")
    assert paid(api, second) == [22] and first.status() == "waiting"


def test_a_refused_edit_shows_in_place_with_the_first_amount(api, open_tab, network):
    (run, _), _ = (api.waiting("cashier", payment(amount)) for amount in (80, 22))
    tab = open_tab()
    tab.press("Edit")
    for typed, problem in [("45,50", "a dot and not a comma: 45.50"), ("-60", "more than 0")]:
        tab.fill("amount", typed)
        tab.press("Approve with changes")
        tab.expect("dialog", problem)
    assert network.changes == []
    tab.fill("amount", "900")
    with network.holding("GET .*/progress") as slow:
        slow.wait_until_met()
        tab.press("Approve with changes")
        tab.expect(".decided.busy", "Waiting for a worker")
    tab.expect(".request .notice", "was refused", "the cap is 500", "amount 900")
    assert tab.text(".request .input") == "amount 80" and tab.count(".decided") == 0
    tab.expect(".queue li:first-child [aria-current]", "amount: 80", "Edit refused")

    tab.press("Edit")
    assert tab.value("amount") == "900"
    tab.fill("amount", "45.50")
    tab.press("Approve with changes")
    tab.expect(".decided.good", "with changes", '{"number":91}')
    tab.expect(".transcript", "Refused edit by root", "Approved by root")
    assert tab.text(".request .input") == "amount 45.5 was 80" and paid(api, run, "pay") == [45.5]


def test_an_edit_changes_only_what_was_typed_and_is_never_null(api, open_tab, network):
    # A double can't hold this account, and a textarea can't hold this note.
    account, note = 2**63 + 1, "one\r\ntwo"
    run, _ = api.waiting("clerk", refund_of(80, account, note=note))
    tab = open_tab()
    tab.expect(".request", str(account))
    tab.press("Edit")
    tab.fill("amount", "30")
    tab.press("Edit as JSON")
    whole = tab.value("Input, as JSON")
    for typed, problem in [("null", "Give an object"), ("{a: 4,5}", "Put names and text in")]:
        tab.fill("Input, as JSON", typed)
        tab.press("Approve with changes")
        tab.expect("dialog", problem)
    assert network.changes == []
    tab.fill("Input, as JSON", whole)
    tab.press("Edit as a form")
    tab.press("Approve with changes")
    (made,) = api.fleet.wait_for_entries("refund", run)
    assert (made["account"], made["amount"], made["note"]) == (account, 30, note)


def test_a_dialog_that_is_sending_offers_no_cancel_that_it_cannot_keep(api, open_tab, network):
    run, _ = api.waiting("clerk", refund_of(80))
    tab = open_tab()
    tab.press("Edit")
    tab.fill("amount", "30")
    with network.holding(DECISION) as slow:
        tab.press("Approve with changes")
        slow.wait_until_met()
        tab.click(*tab.spot("Cancel"))
        for _ in range(3):
            tab.key("Escape")
            tab.expect("dialog[open]", "can't be called back")
    tab.expect_no("dialog")
    tab.expect(".decided.good", "refunded 30")
    assert paid(api, run) == [30]


def test_a_failing_network_shows_neither_a_false_success_nor_a_false_failure(
    api, open_tab, network
):
    run, _ = api.waiting("clerk", refund_of(80))
    tab = open_tab()
    with network.cutting(DECISION):
        tab.press("Approve")
        tab.expect(".request [role=alert]", "Can't reach the server")
    assert tab.count(".decided") == 0 and run.inspect().decisions == []
    with (
        network.losing_replies(DECISION),
        network.cutting("GET /v1/"),
        network.cutting("GET .*/progress") as cut,
    ):
        cut.wait_until_met()
        tab.press("Approve")
        tab.expect(".request [role=alert]", "504", "may have gone through")
        tab.expect(".stale", "out of date")
    tab.expect(".decided.good", "Approved by root")
    tab.expect_no("[role=alert]")
    assert paid(api, run) == [80]


def test_a_decision_made_elsewhere_never_puts_another_request_under_the_pointer(api, open_tab):
    (_, first), (second, _) = (api.waiting("clerk", refund_of(amount)) for amount in (11, 22))
    tab = open_tab()
    for key, shown in [("", "amount 11"), ("j", "amount 22"), ("k", "amount 11")]:
        if key:
            tab.key(key)
        tab.expect(".request", shown)
    tab.press("Reject")
    tab.fill("Reason", "Half typed")
    api.post(f"/v1/approvals/{first}/approve", headers=by("finance"))
    tab.expect("dialog", "settled: Approved by finance")
    assert tab.value("Reason") == "Half typed" and tab.count("dialog .danger:disabled") == 1
    tab.press("Close")
    tab.expect(".request", "amount 11", "Approved by finance")
    assert tab.count(".request button") == 0 and second.status() == "waiting"


class TestBehindAProxyWithTlsAndAPrefix:
    @pytest.fixture
    def network(self, api, tmp_path):
        key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
        command = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=127.0.0.1"
        files = ["-keyout", key, "-out", certificate]
        subprocess.run([*command.split(), *files], check=True, capture_output=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        with Proxy(api, "/tools/stepwell/", tls) as proxy:
            yield proxy

    def test_a_run_goes_through_a_clicked_approval_to_its_answer(self, api, open_tab):
        tab = open_tab(token=None)
        tab.sign_in("finance")
        tab.expect(".queue", "Nothing is waiting")
        run = api.submit("clerk", refund_of(80))
        tab.expect(".detail", "refund", "Pay money back.", "amount 80", "This request")
        tab.expect("title", "(1) Approvals · Stepwell")
        tab.press("Approve")
        tab.press("Follow the run")
        tab.expect("[aria-label=Answer]", "refunded 80")
        tab.expect(".timeline", "Approved by finance")
        assert paid(api, run) == [80]
        assert tab.run("() => location.href").startswith("https://")
