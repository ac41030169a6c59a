"""Log lines that carry the run and step in which they were written, as text or JSON."""

import logging
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from typing import Any

from stepwell_shared import ids
from stepwell_shared.values import printable, to_json
from stepwell_workers.telemetry.secrets import scrub_telemetry

# The id of the step under way, which starts with its run's.
current_step: ContextVar[str] = ContextVar("stepwell_step", default="")

_CHATTY = ["celery", "kombu", "azure", "botocore", "urllib3", "mcp"]
_CHATTY += ["httpx", "httpx2", "httpcore", "httpcore2"]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        step = f"{current_step.get()} ".lstrip()
        when = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        line = scrub_telemetry(f"{when} {record.levelname:<7} {step}{super().format(record)}")
        # Indented, so that no text from a user or a model can pass for a line of its own.
        return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], line).replace("\n", "\n    ")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if step := current_step.get():
            entry |= {"run_id": ids.place_of_step(step)[0], "step_id": step}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        elif record.exc_text:
            entry["exception"] = record.exc_text
        return to_json({key: printable(scrub_telemetry(text)) for key, text in entry.items()})


def configure_logging(
    level: str | int = "INFO", as_json: bool = False, file: str | None = None
) -> None:
    handler = logging.FileHandler(file) if file else logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Text())
    logging.basicConfig(level=level, handlers=[handler], force=True)
    logging.captureWarnings(True)
    threading.excepthook = _log_a_thread_s_end
    sys.unraisablehook = _log_the_unraisable
    _scrub_records()
    # Below WARNING these log every task, or whole requests.
    for name in _CHATTY:
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.getLogger().level))


@cache
def _scrub_records() -> None:
    """Scrub each record as it is made, for the handlers that a project adds by itself."""
    make = logging.getLogRecordFactory()

    def make_scrubbed(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make(*arguments, **options)
        # An argument's own __repr__ may raise, which is the handler's to report.
        with suppress(Exception):
            scrub_record(record, scrub_telemetry)
        return record

    logging.setLogRecordFactory(make_scrubbed)


def scrub_record(record: logging.LogRecord, scrub: Callable[[str], str]) -> None:
    # A record with no secret keeps its arguments and its exception, which handlers may group by.
    if record.exc_info:
        trace = logging.Formatter().formatException(record.exc_info)
        if (clean := scrub(trace)) != trace:
            record.exc_info, record.exc_text = None, clean
    try:
        message = record.getMessage()
    except Exception:
        # The handler will fail too, and print both as they are.
        message = f"{record.msg} {record.args}"
    if (clean := scrub(message)) != message:
        record.msg, record.args = clean, ()


def _log_a_thread_s_end(end: threading.ExceptHookArgs) -> None:
    """Python would print the exception, past the scrubbing."""
    if end.exc_type is not SystemExit:
        name = end.thread.name if end.thread else ""
        logging.getLogger("threading").error("Thread %s raised", name, exc_info=end.exc_value)


def _log_the_unraisable(ignored: "sys.UnraisableHookArgs") -> None:
    """Likewise one from a `__del__`, or from the `finally` of a generator that was dropped."""
    logging.getLogger("py.unraisable").error(
        "%s", ignored.err_msg or "Exception ignored in a finalizer", exc_info=ignored.exc_value
    )
