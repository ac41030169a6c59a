"""The script that deletes a session."""

import pytest

from stepwell import StepwellError
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.sessions.managed import RedisSessions
from stepwell_shared.machine.state import Session
from tests.support.keyspace import GONE, RUN, Scores

NAME, SESSION = "session:clerk::s1", Session("clerk", "s1")


@pytest.fixture
def sessions(space):
    space.seed(
        {
            NAME: {"v": 1},
            f"{NAME}:messages": ["{}"],
            "sessions:clerk:": Scores({space.key(NAME): 1, "another": 2}),
            "idle-sessions": Scores({f"{space.key('sessions:clerk:')} {space.key(NAME)}": 1}),
        }
    )
    return RedisSessions(space.store)


def test_a_deleted_session_leaves_no_trace(space, sessions):
    gone = dict.fromkeys([NAME, f"{NAME}:messages", "idle-sessions"], GONE)
    with space.changing(gone | {"sessions:clerk:": {space.key(NAME): GONE}}):
        assert sessions.delete(SESSION) is True
    assert sessions.delete(SESSION) is False


@pytest.mark.parametrize(
    ("seed", "words"),
    [({f"{NAME}:turns": [RUN]}, f"CONFLICT.*{RUN}"), ({NAME: {"v": FORMAT + 1}}, "UNSUPPORTED")],
)
def test_a_live_or_newer_session_is_kept(space, sessions, seed, words):
    space.seed(seed)
    with space.changing(), pytest.raises(StepwellError, match=words):
        sessions.delete(SESSION)
