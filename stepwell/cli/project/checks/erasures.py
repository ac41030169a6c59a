"""Whether an erasure has been left half done."""

from collections.abc import Iterator

from stepwell.cli.display.terminal import counted, duration
from stepwell.cli.project.checks.findings import Finding
from stepwell_broker.erasure.jobs import ages_of_jobs
from stepwell_broker.redis.store import Store


def examine_erasures(store: Store) -> Iterator[Finding]:
    if ages := ages_of_jobs(store):
        state = f"Not finished: {counted(len(ages), 'erasure')}, for up to {duration(max(ages))}."
        cure = "A worker or a dispatcher goes on with it. If this stays, read their logs."
        yield Finding("warning", "erasure", state, cure)
