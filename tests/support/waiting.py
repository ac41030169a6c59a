import time

PATIENCE = 60


def wait_for(condition, what="a condition", timeout=PATIENCE):
    """Return the first true value of `condition()`."""
    give_up_at, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def awaited_by(run, *kinds):
    """Wait until a run waits for one of these kinds of thing, or for any, and return those."""

    def awaited():
        return [one for one in run.inspect().waiting_for if not kinds or one.kind in kinds]

    return wait_for(awaited, f"{run.id} to wait")
