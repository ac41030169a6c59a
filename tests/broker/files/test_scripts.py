"""Each script that stores, shares or lets go of files: seed, one move, compare."""

import pytest

from stepwell import FileInfo, StepwellError
from stepwell_broker.dispatcher.due_jobs import due_jobs
from stepwell_broker.dispatcher.retention.delete_blobs import delete_blobs
from stepwell_broker.dispatcher.retention.release_files import release_files as release_due_files
from stepwell_broker.files import uploads
from stepwell_broker.files.owners import GRACE_MS, Stored, release_files, renew_files, share_files
from stepwell_shared.machine.state import Session
from tests.support.keyspace import FAR, GONE, LEASE, OTHER, RUN, Now, Scores
from tests.support.sample_files import photo

ID = "file_" + "a" * 24
STORED = Stored("upload-1", "b1", FileInfo(ID, "text/plain", 2))
OWNS = {ID: STORED.record}


def test_a_file_is_recorded_with_its_end_before_its_bytes_are_written(space):
    begun = {"files:upload-1": OWNS, "blob:b1": {"owners": "1", "url": "/kept"}}
    with space.changing(begun | {"file-owners": {"upload-1": Now(500)}}):
        for _ in range(2):
            space.store.run(uploads._BEGIN_UPLOAD, "upload-1", 500, "/kept", 0, ID, STORED.record)


def test_a_late_piece_does_not_bring_back_a_blob_that_was_let_go(space):
    space.seed({"blob:b1": {"owners": 1}})
    with space.changing({"blob:b1": {"0": "hi"}}):
        assert space.store.run(uploads._WRITE_CHUNK, "b1", 0, "hi") == 1
        assert space.store.run(uploads._WRITE_CHUNK, "b2", 0, "hi") == 0


def test_a_redis_that_is_nearly_full_takes_no_file(space, redis_server):
    used = redis_server.raw.info("memory")["used_memory"]
    redis_server.raw.config_set("maxmemory", used)
    try:
        with space.changing(), pytest.raises(StepwellError, match="LIMIT_EXCEEDED"):
            uploads.upload_for(space.store, "ann", photo())
    finally:
        redis_server.raw.config_set("maxmemory", 0)


def test_sharing_counts_an_owner_once_and_gives_an_end_to_one_that_is_no_run_yet(space):
    space.seed({"files:upload-1": OWNS, "blob:b1": {"owners": 1}, f"run:{RUN}": {"rev": 0}})
    shared = {f"files:{RUN}": OWNS, f"files:{OTHER}": OWNS, "blob:b1": {"owners": "3"}}
    with space.changing(shared | {"file-owners": {OTHER: Now(GRACE_MS)}}):
        assert share_files(space.store, [(RUN, [STORED]), (OTHER, [STORED]), (RUN, [STORED])])


def test_a_file_that_was_let_go_can_t_be_shared(space):
    with space.changing():
        assert not share_files(space.store, [(RUN, [STORED])])


def test_letting_an_owner_go_makes_it_due_and_cuts_a_session_off_at_once(space):
    session = "session:clerk::s"
    space.seed({f"files:{RUN}": OWNS, "files:session-1": OWNS})
    space.seed({session: {"v": 2, "files": "session-1"}})
    due = {RUN: Now(), f"session-1 {space.key(session)}": Now()}
    with space.changing({"file-owners": due, session: {"files": GONE}}):
        for owner in (RUN, OTHER, Session("clerk", "s"), Session("clerk", "none")):
            release_files(space.store, owner)
    assert "release_files" in due_jobs(space.store)


def test_a_blob_goes_with_its_last_owner_and_one_outside_redis_is_listed(space):
    files = {name: f"{name}:{{}}" for name in ("shared", "last", "outside")}
    space.seed({f"files:{RUN}": files, "files:later": OWNS})
    space.seed({"blob:shared": {"owners": 2}, "blob:last": {"owners": 1, "0": "hi"}})
    space.seed({"blob:outside": {"owners": 1, "url": "/a b"}})
    space.seed({"file-owners": Scores({RUN: 1, "later": FAR})})
    gone = dict.fromkeys([f"files:{RUN}", "blob:last", "blob:outside"], GONE)
    left = {"blob:shared": {"owners": "1"}, "unowned-blobs": {"outside /a b": Now()}}
    with space.changing(gone | left | {"file-owners": {RUN: GONE}}):
        assert not release_due_files(space.store)


def test_a_run_or_a_session_that_is_still_there_keeps_its_files(space):
    session = "session:clerk::s"
    space.seed({f"files:{RUN}": OWNS, "files:session-1": OWNS, "blob:b1": {"owners": 2}})
    space.seed({f"run:{RUN}": {"rev": 0}, session: {"files": "session-1"}})
    space.seed({"file-owners": Scores({RUN: 1, f"session-1 {space.key(session)}": 1})})
    with space.changing({"file-owners": GONE}):
        release_due_files(space.store)


def test_an_owner_of_many_files_is_let_go_in_batches(space):
    space.seed({"files:big": {f"file_{n}": f"b{n}:{'x' * 100}" for n in range(1000)}})
    space.seed({f"blob:b{n}": {"owners": 1} for n in range(1000)} | {"file-owners": Scores(big=1)})
    rounds = next(round for round in range(1, 50) if not release_due_files(space.store))
    assert rounds >= 4 and space.read() == {}


def test_a_blob_stays_listed_until_its_store_has_deleted_it(space, tmp_path):
    (tmp_path / "b1").write_text("hi")
    broken = f"b3 {tmp_path}/stepwell.toml/folder"
    space.seed({"unowned-blobs": Scores({f"b1 {tmp_path}": 1, f"b2 {tmp_path}": 2, broken: 3})})
    done = {f"b1 {tmp_path}": GONE, f"b2 {tmp_path}": GONE}
    with space.changing({"unowned-blobs": done | {broken: Now(3 * LEASE)}}):
        delete_blobs(space.store)
    assert not (tmp_path / "b1").exists()


def test_an_external_session_s_files_are_kept_for_its_ttl_from_now(space):
    key, session = space.key("session:clerk::s"), Session("clerk", "s", ttl=60)
    space.seed({"files:session-1": OWNS, "session:clerk::s": {"files": "session-1"}})
    space.seed({"file-owners": Scores({f"session-1 {key}": 1})})
    with space.changing({"file-owners": {f"session-1 {key}": Now(60_001)}}):
        renew_files(space.store, session)
    assert 0 < space.store.call("PTTL", key) <= 60_000
    renew_files(space.store, Session("clerk", "s"))
    assert space.store.call("PTTL", key) == -1
