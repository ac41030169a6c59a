"""Whether a failover can happen, and would lose nothing."""

from collections.abc import Iterator

from stepwell.cli.display.terminal import counted
from stepwell.cli.project.checks.findings import Finding, Level
from stepwell_broker.redis.failover.reports import Address, SentinelReport, spelt, view_of
from stepwell_broker.redis.health.servers import Topology, replica_info, time_replication, topology
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError


def _finding(level: Level, message: str, cure: str = "") -> Finding:
    return Finding(level, "failover", message, cure)


def examine_failover(store: Store) -> Iterator[Finding]:
    found, wanted = topology(store), store.settings.replicas
    has = f"The master has {counted(len(found.replicas), 'replica')}"
    if not store.waits_for_replicas:
        problem = "no write waits for one: a failover can lose runs and repeat their writes."
        if found.sentinels:
            yield _finding("problem", f"{has}, and {problem}", "Remove `replicas = 0`.")
        elif found.replicas:
            cure = f"If one can be promoted, set `replicas = {len(found.replicas)}`."
            yield _finding("warning", f"{has}, and {problem}", cure)
        return
    if found.sentinels:
        yield from _sentinels(found)
        yield from _successors(store, found.replicas)
    elif wanted and len(found.replicas) > wanted:
        problem = f"{has}, and `replicas` is {wanted}: one could be promoted unnoticed."
        yield _finding("problem", problem, f"Set `replicas = {len(found.replicas)}`.")
    elif wanted and len(found.replicas) < wanted:
        cure = "Bring the rest back, or lower `replicas`."
        yield _finding("warning", f"{has} of {wanted}.", cure)
    if len(found.replicas) == 1:
        problem = f"{has}. If either fails, writes stop until it is back."
        yield _finding("warning", problem, "Run two replicas.")
    try:
        took = time_replication(store)
    except StepwellError as error:
        yield _finding("problem", error.message)
    else:
        yield _finding("ok", f"{has}. A write was replicated in {took * 1000:.1f} ms.")


def _sentinels(found: Topology) -> Iterator[Finding]:
    reports: list[SentinelReport] = []
    for address, answer in found.sentinels.items():
        if isinstance(answer, str):
            problem = f"Sentinel {spelt(address)} gave no answer ({answer})."
            yield _finding("warning", problem, "Start it, or correct redis_url.")
        else:
            reports.append(answer)
    if not reports:
        return
    view, named = view_of(reports, len(found.sentinels)), len(found.sentinels)
    known, quorum = max(one.sentinels for one in reports), min(one.quorum for one in reports)
    if len({one.master for one in reports}) > 1 or view.is_failing_over:
        yield _finding("warning", "A failover is under way.", "Ask again in a minute.")
    else:
        agreed = f"The master is {spelt(view.master)}, by {len(reports)} of {named} Sentinels."
        yield _finding("ok", agreed)
    is_underlisted = 2 * named < known
    if not view.has_majority and not is_underlisted:
        problem = "Too few Sentinels answer: if a server fails, writes stop."
        yield _finding("problem", problem, "Bring the others back.")
    if known < 3:
        problem = f"It is watched by {counted(known, 'Sentinel')}, so none may fail."
        yield _finding("warning", problem, "Run three, on three machines.")
    elif quorum >= known:
        problem = f"The quorum is {quorum} of {known} Sentinels, so none may fail."
        yield _finding("warning", problem, f"Set it to {known // 2 + 1}.")
    if known > named:
        problem = f"redis_url names {named} of the {known} Sentinels"
        cure = "Name all, or forget lost ones by `SENTINEL RESET`."
        if is_underlisted:
            yield _finding("problem", f"{problem}: if a server fails, writes stop.", cure)
        else:
            yield _finding("warning", f"{problem}.", cure)
    for address in sorted(view.eligible - view.promotable):
        cure = "Bring it back. If it is gone for good, run `SENTINEL RESET` on each Sentinel."
        yield _finding("warning", f"Replica {spelt(address)} is down.", cure)
    if not view.promotable:
        problem = "The Sentinels know no replica that they could promote."
        yield _finding("problem", problem, "Start one, with a `replica-priority` above 0.")
    if len({one.priority for report in reports for one in report.replicas.values()} - {0}) > 1:
        problem = "The replicas' priorities differ, so one that has missed writes may be preferred."
        yield _finding("warning", problem, "Give each the same `replica-priority`, or 0.")
    if view.has_hidden:
        problem = "The Sentinels could promote a replica that they don't name."
        yield _finding("problem", problem, "Set `replica-announced yes` on each.")


def _successors(store: Store, replicas: list[Address]) -> Iterator[Finding]:
    """A replica's own settings are those of the next master."""
    for address in replicas:
        name = f"Replica {spelt(address)}"
        if (info := replica_info(store, address)) is None:
            problem = f"{name} can't be reached from here, or refuses this user."
            yield _finding("problem", problem, "Give it the master's users, and open its address.")
        elif not info.has_append_only_file or info.eviction_policy != "noeviction":
            cure = "Set `appendonly yes` and `maxmemory-policy noeviction` on it."
            yield _finding("problem", f"{name} would not keep every run as the master.", cure)
        elif info.fsync not in ("always", None):
            problem = f"{name} has appendfsync {info.fsync}."
            yield _finding("warning", problem, "Set `appendfsync always` on it.")
