"""A file goes when its last owner does, and no sooner, in each store."""

from contextlib import ExitStack
from types import SimpleNamespace

import boto3
import pytest
from moto.server import ThreadedMotoServer

from stepwell import Client, File, Flow, Limits, Memory, StepwellError, define_tool, define_workflow
from stepwell_broker.files.owners import owned_files
from stepwell_broker.schedules.changes import fire_tick
from stepwell_shared.machine.state import Session
from tests.files.test_runs import draw, obeys_then, seen, sees
from tests.support import dynamodb_server
from tests.support.agents import agent, call, plan
from tests.support.fleet import Fleet
from tests.support.sample_files import file_keys, noise, photo
from tests.support.waiting import PATIENCE, wait_for


@define_tool(effects="read")
def ramble() -> str:
    """Say so much that the turn is copied to its session by a step."""
    return "word " * 120_000


keeper = agent("keeper", obeys_then(sees), tools=[draw, ramble])
forgetter = agent("forgetter", [sees], memory=Memory(ttl=1))


@define_tool(effects="read", needs_approval=True)
def begin() -> str:
    """Wait for a person."""
    return "Go."


@define_workflow(description="Reads a note.", tools=[begin])
async def read_out(flow: Flow, note: File, encoding: str = "utf-8") -> str:
    await flow.call(begin)
    try:
        return note.data.decode(encoding)
    except Exception:
        return "a path that no replay would take"


@pytest.fixture(scope="module")
def s3():
    """Its address and keys are in the environment, so no other address is ever asked."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    own = {"AWS_ENDPOINT_URL": url, "AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_PROFILE", raising=False)
        for name, value in (dynamodb_server.ENVIRONMENT | own).items():
            patch.setenv(name, value)
        client = boto3.Session().client("s3", "us-east-1", endpoint_url=url)
        client.create_bucket(Bucket="shop")
        yield client
    server.stop()


def project(stack, folder, redis, settings):
    """A fleet whose client has the project's settings."""
    fleet = stack.enter_context(Fleet(folder, redis, __name__, settings))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPWELL_PROJECT", str(folder))
        fleet.client.close()
        fleet.client = Client()
    fleet.start_worker()
    return fleet


@pytest.fixture(scope="module", params=["redis", "folder", "s3"])
def place(request, redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    url = {"redis": "", "folder": 'url = "kept"', "s3": 'url = "s3://shop/files"'}[request.param]
    bucket = request.getfixturevalue("s3") if request.param == "s3" else None

    def blobs():
        if bucket:
            return len(bucket.list_objects_v2(Bucket="shop").get("Contents", ()))
        if url:
            return sum(path.is_file() for path in folder.glob("kept/**/*"))
        return sum(key.startswith("blob:") for key in file_keys(fleet))

    with ExitStack() as stack:
        fleet = project(stack, folder, redis_server, f"[files]\n{url}")
        yield SimpleNamespace(fleet=fleet, blobs=blobs, is_redis=not url)


def purge(fleet, *runs):
    """End the retention of these runs now."""
    raw, keys = fleet.redis.raw, fleet.store.keys
    for run in runs:
        wait_for(lambda run=run: raw.zadd(keys.retained, {run.id: 0}, xx=True, ch=True), "its end")
        wait_for(lambda run=run: not raw.exists(keys.files(run.id)), "its files to be let go")


def nothing_is_left(place):
    wait_for(lambda: not file_keys(place.fleet) and not place.blobs(), "all files to go")


def test_a_file_is_stored_once_and_goes_with_its_last_run_or_session(place):
    fleet, large = place.fleet, File(noise(600), "large.png")
    first = fleet.submit("keeper", plan(call("draw", colour="blue")), files=[large], session_id="s")
    both = seen(large, photo("blue", "blue.png"))
    assert first.result(PATIENCE).output == both
    second = fleet.submit("keeper", session_id="s")
    assert second.result(PATIENCE).output == both
    fork = second.fork("m1")
    assert (fork.result(PATIENCE).output, place.blobs()) == (both, 2)
    blob = fleet.store.keys.blob(owned_files(fleet.store, first.id)[large.id].blob)
    pieces = [len(piece) for piece in fleet.redis.raw.hvals(blob)]
    assert max(pieces) <= 256 * 1024 and (sum(pieces) > len(large.data)) == place.is_redis

    purge(fleet, first, second)
    assert fleet.client.sessions.file("keeper", "s", large.id).data == large.data
    fleet.client.sessions.delete("keeper", "s")
    wait_for(lambda: not any("session-" in key for key in file_keys(fleet)), "the session's to go")
    assert fork.file(large.id).data == large.data
    purge(fleet, fork)
    nothing_is_left(place)


def test_the_same_bytes_from_two_users_are_two_blobs(place):
    runs = [place.fleet.submit("keeper", files=[photo()], user_id=user) for user in ("ann", "bo")]
    assert place.blobs() == 2
    purge(place.fleet, runs[0])
    wait_for(lambda: place.blobs() == 1)
    assert runs[1].file(photo().id).data == photo().data
    purge(place.fleet, runs[1])
    nothing_is_left(place)


def test_a_submit_that_is_refused_or_repeated_leaves_nothing(place):
    fleet = place.fleet
    with pytest.raises(StepwellError, match="NOT_FOUND"):
        fleet.submit("keeper", files=[photo()], budgets=["none such"])
    nothing_is_left(place)
    [run, _] = (fleet.submit("keeper", files=[photo()], idempotency_key="k") for _ in range(2))
    assert run.result(PATIENCE).output == seen(photo())
    wait_for(lambda: place.blobs() == 1)
    purge(fleet, run)
    nothing_is_left(place)


@pytest.mark.parametrize("place", ["redis"], indirect=True)
def test_a_resume_owns_the_files_of_the_run_that_it_goes_on_from(place):
    fleet, asked = place.fleet, plan(call("draw", colour="blue"))
    failed = fleet.submit("keeper", asked, files=[photo()], limits=Limits(max_iterations=1))
    assert failed.result(PATIENCE).status == "failed"
    resumed = failed.resume(limits=Limits())
    assert resumed.result(PATIENCE).output == seen(photo(), photo("blue", "blue.png"))
    purge(fleet, resumed, failed)
    nothing_is_left(place)


@pytest.mark.parametrize("place", ["redis"], indirect=True)
def test_a_schedule_keeps_no_file_of_its_runs(place):
    fleet, asked = place.fleet, plan(call("draw", colour="blue"))
    fleet.client.schedules.set("daily", "keeper", asked, every=86_400)
    key = fleet.store.keys.schedule("daily")
    fire_tick(fleet.store, key, int(fleet.redis.raw.hget(key, "next")))
    run = fleet.client.run(fleet.client.schedules.get("daily").last_runs[0].id)
    assert run.result(PATIENCE).output == seen(photo("blue", "blue.png"))
    purge(fleet, run)
    nothing_is_left(place)
    fleet.client.schedules.delete("daily")


@pytest.mark.parametrize("sessions", ["managed", "dynamodb"])
def test_a_session_s_files_outlast_its_runs_and_go_when_it_is_deleted_or_expires(
    sessions, redis_server, tmp_path
):
    with ExitStack() as stack:
        table = stack.enter_context(dynamodb_server.running()) if sessions == "dynamodb" else None
        fleet = project(stack, tmp_path, redis_server, table.settings() if table else "")
        long = plan(call("ramble")) if sessions == "managed" else "go"
        first = fleet.submit("keeper", long, files=[photo()], session_id="s")
        purge(fleet, first)
        assert list(owned_files(fleet.store, Session("keeper", "s"))) == [photo().id]
        assert fleet.run("keeper", session_id="s").output == seen(photo())
        fleet.client.sessions.delete("keeper", "s")
        # At once, before any dispatcher has let the old files go.
        again = fleet.run("keeper", files=[photo().id], session_id="s")
        assert "there is no file" in again.error.message
        purge(fleet, fleet.submit("forgetter", files=[photo()], session_id="s"))
        wait_for(lambda: not file_keys(fleet), "all files to go")


def test_a_store_that_fails_refuses_a_submit_and_repeats_no_call(redis_server, tmp_path):
    (tmp_path / "kept").write_text("A file is where the folder should be.")
    with ExitStack() as stack:
        fleet = project(stack, tmp_path, redis_server, '[files]\nurl = "kept"')
        with pytest.raises(StepwellError, match=r"UNAVAILABLE.*Check files\.url"):
            fleet.submit("keeper", files=[photo()])
        assert list(fleet.client.runs.list()) == []
        run = fleet.submit("keeper", plan(call("draw", colour="blue")))
        assert run.result(PATIENCE).output == "[]"
        assert "its file could not be stored" in run.inspect().messages[2].content
        (tmp_path / "kept").unlink()
        wait_for(lambda: not file_keys(fleet), "the deletions to be tried again")


def test_a_workflow_that_reads_a_file_waits_for_its_store(redis_server, tmp_path):
    with ExitStack() as stack:
        fleet = project(stack, tmp_path, redis_server, '[files]\nurl = "kept"')
        run = fleet.submit("read_out", {"note": File(b"Hello")})
        [approval] = fleet.approvals(run)
        [blob] = [path for path in tmp_path.glob("kept/**/*") if path.is_file()]
        # A link to itself is there, and can't be read.
        blob.rename(aside := tmp_path / "aside")
        blob.symlink_to(blob)
        fleet.client.approvals.approve(approval.id, actor="ann")
        raw, key = fleet.redis.raw, fleet.store.keys.run(run.id)
        wait_for(lambda: b"the file store" in b"".join(raw.hvals(key)), "the step to be put off")
        aside.replace(blob)
        assert run.result(PATIENCE).output == "Hello"
