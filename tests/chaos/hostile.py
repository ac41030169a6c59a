"""Tools that do their worst to a worker, and the check that it is harmed by nothing else."""

import ctypes
import re
import time

from stepwell import define_tool

# Longer than the trial's lease.
SECONDS_BUSY = 4


@define_tool(effects="read", timeout=0.5)
def spin(job: str) -> str:
    """Compute for ever."""
    while True:
        pass


@define_tool(effects="read", timeout=0.5)
def keep_the_gil(job: str) -> bool:
    """Hold the GIL for ever."""
    return bool(re.fullmatch("(a+)+b", "a" * 80))


@define_tool(effects="read", timeout=300)
def borrow_the_gil(job: str) -> str:
    """Hold the GIL for a while, within the timeout."""
    ctypes.PyDLL(None).sleep(SECONDS_BUSY)
    return job


@define_tool(effects="read", timeout=300)
def segfault(job: str) -> str:
    """End the process."""
    return ctypes.string_at(0).decode()


@define_tool(effects="read", timeout=0.5)
async def block_the_loop(job: str) -> str:
    """Never give the event loop back."""
    time.sleep(3600)


HOSTILE_TOOLS = {
    one.name: one for one in (spin, keep_the_gil, borrow_the_gil, segfault, block_the_loop)
}
_MAY_END_A_WORKER = re.compile(r"tool '(spin|keep_the_gil|segfault|block_the_loop)'")


def replacements(logs):
    """The supervisors' reports of a worker that died, or that they killed or replaced."""
    return re.findall(r"ERROR +(The worker (?:died|is killed|is replaced).*(?:\n    .*)*)", logs)


def wrongful_replacements(logs):
    return [
        f"a worker was lost to no hostile tool: {report[:1000]}"
        for report in replacements(logs)
        if not (_MAY_END_A_WORKER.search(report) or "in segfault" in report)
    ]
