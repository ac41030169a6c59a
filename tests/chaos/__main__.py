import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from rich.progress import Progress

from tests.chaos.hostile import HOSTILE_TOOLS
from tests.chaos.monkey import FAULTS, REPLICATED_FAULTS
from tests.chaos.storm import Options, weather


def main():
    parser = argparse.ArgumentParser(
        "make chaos ARGS=", description=sys.modules[__package__].__doc__
    )
    parser.add_argument("--runs", type=int, default=Options.runs)
    parser.add_argument("--seed", type=int, default=Options.seed)
    parser.add_argument("--lease", type=float, default=Options.lease, help="in seconds")
    parser.add_argument("--calm", type=float, default=Options.calm, help="seconds between faults")
    parser.add_argument(
        "--no-fencing", dest="fenced", action="store_false", help="show that the audit then fails"
    )
    parser.add_argument(
        "--no-limits", dest="limited", action="store_false", help="show that the audit then fails"
    )
    parser.add_argument(
        "--replicated", action="store_true", help="on a master, two replicas and three Sentinels"
    )
    parser.add_argument(
        "--no-replication-waits",
        dest="waits_for_replicas",
        action="store_false",
        help="with --replicated: show that the audit then fails",
    )
    given = parser.parse_args()
    if not (given.replicated or given.waits_for_replicas):
        parser.error("--no-replication-waits needs --replicated")
    faults = (*(REPLICATED_FAULTS if given.replicated else FAULTS), *HOSTILE_TOOLS)
    options = Options(**vars(given), faults=faults)

    folder = Path(tempfile.mkdtemp(prefix="stepwell-chaos-"))
    with Progress(transient=True) as bar:
        task = bar.add_task("Runs", total=options.runs)
        found = weather(folder, options, lambda done: bar.update(task, completed=done))

    print(f"{found.endings.total():,} runs in {found.seconds:.0f} s, seed {options.seed}")
    faults = {**found.faults, "provider error": found.provider_errors}
    for title, counts in (
        ("Faults", faults),
        ("Effects", found.effects),
        ("Most at once", found.most_at_once),
        ("Outcomes", found.endings),
    ):
        print(f"\n{title}", *(f"{counts[name]:>8,}  {name}" for name in sorted(counts)), sep="\n")
    print(f"\nBroken promises: {len(found.broken)}", *found.broken[:30], sep="\n  ")
    if found.broken:
        sys.exit(f"The workers' logs and Redis's data are in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
