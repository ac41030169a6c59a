"""The signals that stop a command."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def stop_as_on_ctrl_c() -> None:
    """Have `kill` and a closed terminal end this command by the same tidy path."""
    click.get_current_context().with_resource(on_stop_signals(signal.default_int_handler))


@contextmanager
def on_stop_signals(handler: Any) -> Iterator[None]:
    before = {}
    if threading.current_thread() is threading.main_thread():
        # A signal that is ignored, as under nohup, stays so.
        heeded = [one for one in STOP_SIGNALS if signal.getsignal(one) != signal.SIG_IGN]
        before = {one: signal.signal(one, handler) for one in heeded}
    try:
        yield
    finally:
        for one, earlier in before.items():
            signal.signal(one, earlier)
