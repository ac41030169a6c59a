"""Ids. All but a root run's derive from it, so that doing a step twice names the same things."""

import hashlib
import re
import secrets

FIRST_STEP = "m1"
FINISH_STEP = "finish"
SAVE_TURN_STEP = "archive"
# The signal by which a session's new turn cancels an earlier one.
INTERRUPT = "interrupt"

# Letters only, so that no guard takes a part of one for a card or a telephone number.
FILE_ID = "file_[a-z]{24}"

_FILE_ID = re.compile(rf"{FILE_ID}(?![a-z])")
_RUN_ID = re.compile(r"run_[0-9a-f]{20}")
# A workflow's calls are the steps t0_1, t0_2... Whatever is named after one belongs to its branch.
_BRANCH = re.compile(r"[t_]0_(\d+)")
_APPROVAL_ID = re.compile(r"apr_([0-9a-f]{20})_(\d{1,9}_\d{1,9})_\d{1,9}")


def new_run_id() -> str:
    return f"run_{secrets.token_hex(10)}"


def is_run_id(text: object) -> bool:
    return isinstance(text, str) and _RUN_ID.fullmatch(text) is not None


def file_id(seed: bytes) -> str:
    return "file_" + "".join(chr(97 + byte % 26) for byte in hashlib.sha256(seed).digest()[:24])


def is_file_id(text: object) -> bool:
    return isinstance(text, str) and _FILE_ID.fullmatch(text) is not None


def file_ids_in(text: str) -> list[str]:
    return list(dict.fromkeys(_FILE_ID.findall(text)))


def model_step(iteration: int) -> str:
    return f"m{iteration}"


def call_step(iteration: int, position: int) -> str:
    return f"t{iteration}_{position}"


def summary_step(iteration: int) -> str:
    return f"s{iteration}"


def flow_step(activation: int) -> str:
    """Return the name of a workflow's own step. A producer can't know that the first is one."""
    return FIRST_STEP if activation == 1 else f"f{activation}"


def branch_step(number: int) -> str:
    return call_step(0, number)


def branch_of(name: str) -> str:
    """Return the branch that a step or a signal belongs to, or "" for the run itself."""
    found = _BRANCH.search(name)
    return f"t0_{found[1]}" if found else ""


def step_id(run_id: str, step: str) -> str:
    return f"{run_id}:{step}"


def call_id(run_id: str, step: str) -> str:
    return f"call_{run_id.removeprefix('run_')}_{step.removeprefix('t')}"


def child_id(run_id: str, step: str) -> str:
    return f"run_{hashlib.sha256(step_id(run_id, step).encode()).hexdigest()[:20]}"


def approval_id(run_id: str, step: str, asking: int) -> str:
    return f"apr_{call_id(run_id, step).removeprefix('call_')}_{asking}"


def wait_id(step: str, number: int) -> str:
    """Return the id of a wait that is not in the pending queue. It is unique in its run."""
    return f"wait_{step}_{number}"


def topic_id(topic: str) -> str:
    return hashlib.sha256(topic.encode()).hexdigest()[:24]


def place_of_step(step_id: str) -> tuple[str, str]:
    """Undo `step_id`."""
    run_id, _, step = step_id.partition(":")
    return run_id, step


def place_of_call_id(call_id: str) -> tuple[str, str]:
    """Undo `call_id`. A resume's calls keep the ids that they have in the first run of its line."""
    run, _, step = call_id.removeprefix("call_").partition("_")
    return f"run_{run}", f"t{step}"


def place_of_call(step: str) -> tuple[int, int]:
    """Undo `call_step`."""
    iteration, position = step.removeprefix("t").split("_")
    return int(iteration), int(position)


def place_of_approval(text: object) -> tuple[str, str] | None:
    """Return the run and step that an approval id belongs to, if it is one."""
    found = _APPROVAL_ID.fullmatch(text) if isinstance(text, str) else None
    return (f"run_{found[1]}", f"t{found[2]}") if found else None
