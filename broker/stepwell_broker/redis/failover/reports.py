"""What a master says of its replicas, and what Sentinels say of both."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

Address = tuple[str, int]

_FIELD = re.compile(rb"^(role|master_replid|master_repl_offset):(\w+)", re.MULTILINE)
_ONLINE = re.compile(
    rb"^slave\d+:ip=([^,]+),port=(\d+),state=online,offset=(\d+),lag=(\d+)", re.MULTILINE
)
# Sentinel doesn't promote a replica that has not answered it for this many ms.
_SILENCE = 5000


class Link(Struct, frozen=True):
    """`offset` is how much a replica has acknowledged, and `lag` how many seconds ago."""

    address: Address
    offset: int
    lag: int


class MasterReport(Struct, frozen=True):
    """Offsets can be compared only within one `replication_id`."""

    is_master: bool
    replication_id: bytes
    offset: int
    links: list[Link]


def master_report(info: bytes) -> MasterReport:
    """Read the reply to INFO REPLICATION."""
    fields = dict(_FIELD.findall(info))
    links = [
        Link((host.decode(), int(port)), int(offset), int(lag))
        for host, port, offset, lag in _ONLINE.findall(info)
    ]
    offset = int(fields.get(b"master_repl_offset", 0))
    return MasterReport(
        fields.get(b"role") == b"master", fields.get(b"master_replid", b""), offset, links
    )


class Replica(Struct, frozen=True):
    """One with priority 0 is never promoted, and one that is down not while it is."""

    priority: int
    is_down: bool


class SentinelReport(Struct, frozen=True):
    """`epoch` grows with each failover. `hidden` counts the replicas that it won't name."""

    epoch: int
    master: Address
    is_failing_over: bool
    replicas: dict[Address, Replica]
    hidden: int
    sentinels: int
    quorum: int


def sentinel_report(
    master: Address, state: Mapping[str, Any], listed: Sequence[Mapping[str, Any]]
) -> SentinelReport:
    """Read the replies to SENTINEL GET-MASTER-ADDR-BY-NAME, MASTER and REPLICAS."""
    replicas = {
        (one["ip"], one["port"]): Replica(one["slave-priority"], _is_down(one)) for one in listed
    }
    flags, monitored = state["flags"].split(","), (state["ip"], state["port"])
    # Towards the end of a failover it names the new master, and still lists the old one's set.
    if has_promoted := monitored != master:
        replicas.pop(master, None)
        replicas[monitored] = Replica(100, "s_down" in flags or "disconnected" in flags)
    return SentinelReport(
        epoch=state["config-epoch"],
        master=master,
        is_failing_over=not has_promoted and ("failover_in_progress" in flags or "o_down" in flags),
        replicas=replicas,
        hidden=max(0, state["num-slaves"] - len(listed)),
        sentinels=state["num-other-sentinels"] + 1,
        quorum=state["quorum"],
    )


def _is_down(replica: Mapping[str, Any]) -> bool:
    """Whether Sentinel would pass it over, by the rules of its own choice."""
    flags = replica["flags"].split(",")
    longest_unlinked = 10 * replica["down-after-milliseconds"] + _SILENCE
    return bool(
        "s_down" in flags
        or "disconnected" in flags
        or replica["last-ok-ping-reply"] > _SILENCE
        or replica["master-link-down-time"] > longest_unlinked
    )


class View(Struct, frozen=True):
    """The Sentinels' reports as one.

    `listed` are all the replicas that they name, `eligible` those of a priority above 0, and
    `promotable` those of these that at least one Sentinel takes to be up. With `has_majority`,
    the Sentinels that gave no report are too few to fail over by themselves.
    """

    master: Address
    listed: frozenset[Address]
    eligible: frozenset[Address]
    promotable: frozenset[Address]
    has_hidden: bool
    is_failing_over: bool
    has_majority: bool


def view_of(reports: Sequence[SentinelReport], asked: int) -> View:
    """A Sentinel that has not heard of the latest failover has no say."""
    latest = max(reports, key=lambda report: report.epoch)
    current = [report for report in reports if report.epoch == latest.epoch]
    replicas = [pair for report in current for pair in report.replicas.items()]
    # A URL may name only some.
    known = max(report.sentinels for report in current)
    return View(
        master=latest.master,
        listed=frozenset(address for address, _ in replicas),
        eligible=frozenset(address for address, one in replicas if one.priority),
        promotable=frozenset(
            address for address, one in replicas if one.priority and not one.is_down
        ),
        has_hidden=any(report.hidden for report in current),
        is_failing_over=any(report.is_failing_over for report in current),
        has_majority=2 * len(reports) > asked and 2 * len(reports) >= known,
    )


def spelt(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
