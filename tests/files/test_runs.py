"""Files on their way through runs, on real workers."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from stepwell import (
    Allow,
    AsyncClient,
    Block,
    Compact,
    File,
    Flow,
    Limits,
    Memory,
    ModelError,
    ModelReply,
    StepwellError,
    blocklist,
    define_tool,
    define_workflow,
    redact_personal_data,
)
from stepwell.testing import scripted_model
from tests.support.agents import agent, call, obey, plan
from tests.support.fleet import results_in
from tests.support.sample_files import file_keys, image, noise, photo
from tests.support.waiting import PATIENCE

SETTINGS = "[files]\nmax_bytes = 1_000_000\nmax_per_message = 3\n"
NOBODYS = "file_" + "a" * 24


class Claim(BaseModel):
    order: str
    photo: File


def sees(request):
    """Answer with the name and the size of each file whose bytes came."""
    files = [file for message in request.messages for file in message.files]
    return json.dumps([[file.name, len(request.files[file.id])] for file in files])


def reads(request):
    return "\n".join(message.content for message in request.messages if message.role != "assistant")


def obeys_then(answer):
    def reply(request):
        made = obey(request)
        return answer(request) if isinstance(made, str) else made

    return [reply] * 30


def seen(*files):
    return json.dumps([[file.name, len(file.data)] for file in files])


@define_tool(effects="read")
def draw(colour: str) -> File:
    """Draw a picture."""
    return photo(colour, f"{colour}.png")


@define_tool(effects="write")
def album(count: int, side: int):
    """Draw pictures, with no declared type."""
    return {"pictures": [File(noise(side), f"{number}.png") for number in range(count)]}


@define_tool(effects="read")
async def measure(picture: File) -> str:
    """Measure a picture."""
    return f"{picture.name} {picture.media_type} {len(picture.data)}"


@define_tool(effects="read", isolation="process")
def rename(picture: File) -> list[File]:
    """Copy a picture."""
    return [File(picture.data, f"copy of {picture.name}")]


@define_tool(effects="write", needs_approval=True)
def publish(picture: File) -> int:
    """Publish a picture."""
    return len(picture.data)


@define_tool(effects="read")
def export() -> File:
    """Export the customers."""
    return File(b"ann@example.com", "customers.csv")


def first_release_model(id, reply):
    return SimpleNamespace(
        id=id,
        capabilities={"tools"},
        max_call_cost_micros=0,
        generate=scripted_model(reply).generate,
    )


TOOLS = [draw, album, measure, rename, publish]
looker = agent("looker", obeys_then(sees), tools=TOOLS)
reader = agent("reader", obeys_then(reads), tools=TOOLS)
adjuster = agent("adjuster", [sees], input=Claim)
painter = agent(
    "painter", [call("draw", colour="green"), lambda r: r.messages[-1].content], tools=[draw]
)
boss = agent("boss", obeys_then(sees), agents=["looker", "adjuster", "painter"])
blind = agent("blind", model=first_release_model("blind", obeys_then(reads)), tools=[draw])
helped = agent("helped", model=blind.models[0], fallbacks=[scripted_model([sees])])
guarded = agent(
    "guarded",
    obeys_then(lambda request: ModelReply(reads(request).replace("@", " AT "))),
    tools=[export],
    input_guards=[blocklist(["forbidden"]), redact_personal_data],
    output_guards=[redact_personal_data],
)


def has_an_order(value, ctx):
    return Allow() if value.order else Block("no order")


def says_no_secret(value, ctx):
    return Block("a secret") if "secret" in str(value) else Allow()


def overflows_at_two_files(request):
    if len(request.files) > 1:
        return ModelError("rejected", "too long", billed=False, overflow=True)
    return reads(request)


typed = agent("typed", [reads], input=Claim, input_guards=[has_an_order, redact_personal_data])
discreet = agent("discreet", [reads], input=Claim, input_guards=[says_no_secret])
careful = agent(
    "careful",
    [call("publish", picture=photo().id), reads],
    tools=[publish],
    input_guards=[redact_personal_data],
)
narrow = agent("narrow", [overflows_at_two_files] * 9)
compact = Compact(at_tokens=2000, model=scripted_model(["Pictures."]))
brief = agent("brief", [call("export"), sees], tools=[export], memory=Memory(compact=compact))


class Report(BaseModel):
    words: list[str]
    summary: File


@define_workflow(
    description="Assesses a claim.", tools=[draw, measure, publish], agents=["adjuster"]
)
async def assess(flow: Flow, claim: Claim) -> Report:
    drawn = await flow.call(draw, "blue")
    made = File(claim.photo.data, "made.png")
    words = [await flow.call(measure, one) for one in (claim.photo, drawn, made)]
    words.append(await flow.delegate(adjuster, Claim(order="2", photo=drawn)))
    await flow.call(publish, made)
    return Report(words=words, summary=File(drawn.name.encode(), "summary.txt"))


def refused(call, *arguments, **options):
    with pytest.raises(StepwellError) as caught:
        call(*arguments, **options)
    return caught.value.code, caught.value.message


def test_the_model_gets_the_bytes_and_the_record_only_a_reference(fleet):
    large = File(noise(500), "large.png")
    run = fleet.submit("looker", "Look.", files=[large, photo(), large])
    assert run.result(PATIENCE).output == seen(large, photo())
    opening = run.inspect().messages[0]
    assert (opening.content, opening.files) == ("Look.", (large.info, photo().info))
    assert run.file(large.id).data == large.data
    keys, raw = fleet.store.keys, fleet.redis.raw
    records = (keys.run(run.id), keys.transcript(run.id), keys.events(run.id))
    assert sum(raw.memory_usage(key) for key in records) < 20_000


def test_the_async_client_sends_and_reads_files(fleet):
    async def both():
        run = await AsyncClient.from_client(fleet.client).submit("looker", "Hi", files=[photo()])
        return (await run.result(PATIENCE)).output, (await run.file(photo().id)).data

    assert asyncio.run(both()) == (seen(photo()), photo().data)


def test_a_run_with_no_files_stores_nothing_for_them(fleet):
    before = file_keys(fleet)
    assert fleet.run("looker", f"Is {NOBODYS} there?", session_id="plain").output == "[]"
    assert file_keys(fleet) <= before


def test_a_file_may_be_a_field_of_an_input_and_each_run_of_a_batch_gets_only_its_own(fleet):
    red, blue = photo(), photo("blue", "blue.png")
    typed = fleet.submit(adjuster, Claim(order="1", photo=red))
    first, second = fleet.client.submit_many(
        "adjuster", [{"order": "1", "photo": one} for one in (red, blue)]
    )
    outputs = [run.result(PATIENCE).output for run in (typed, first, second)]
    assert outputs == [seen(red), seen(red), seen(blue)]
    assert refused(first.file, blue.id)[0] == "NOT_FOUND"


def test_a_tool_is_given_files_and_returns_them_in_a_thread_or_a_process(fleet):
    sent = photo()
    calls = (
        call("draw", colour="blue"),
        *(call(n, picture=sent.id) for n in ("measure", "rename")),
    )
    run = fleet.submit("looker", plan(*calls), files=[sent])
    copy = File(sent.data, "copy of photo.png")
    assert run.result(PATIENCE).output == seen(sent, photo("blue", "blue.png"), copy)
    assert results_in(run)[1:] == [f"photo.png image/png {len(sent.data)}", f'["{copy.id}"]']


def test_a_file_goes_to_a_delegate_by_its_id_and_comes_back_so(fleet):
    sent = photo()
    run = fleet.submit(
        "boss",
        plan(
            call("agent_looker", prompt=f"Look at {sent}."),
            call("agent_adjuster", order="1", photo=sent.id),
            call("agent_painter", prompt="Paint."),
        ),
        files=[sent],
    )
    assert run.result(PATIENCE).output == seen(sent, photo("green", "green.png"))
    assert results_in(run)[:2] == [seen(sent)] * 2


def test_another_run_s_id_reaches_nothing_however_it_is_given(fleet):
    secret = photo("black", "secret.png")
    assert fleet.run("looker", "Hi", files=[secret], session_id="theirs").status == "succeeded"
    assert fleet.run("looker", f"Show {secret}", session_id="mine").output == "[]"
    for outcome in (
        fleet.run("adjuster", {"order": "1", "photo": secret.id}),
        fleet.run("looker", "Hi", files=[secret.id], session_id="mine"),
    ):
        assert outcome.error.code == "INVALID_INPUT"
        assert "there is no file" in outcome.error.message
    assert refused(fleet.submit, "looker", "Hi", files=[secret.id])[0] == "INVALID_INPUT"
    for name, asked in (
        ("looker", call("publish", picture=secret.id)),
        ("boss", call("agent_adjuster", order="1", photo=secret.id)),
    ):
        run = fleet.submit(name, plan(asked))
        assert run.result(PATIENCE).output == "[]"
        assert "Invalid arguments: there is no file" in results_in(run)[0]
        assert refused(run.file, secret.id)[0] == "NOT_FOUND"
    assert refused(fleet.client.sessions.file, "looker", "mine", secret.id)[0] == "NOT_FOUND"


def test_a_later_turn_sees_the_newest_files_and_may_still_use_an_older_one(fleet):
    files = [photo(name=f"{number}.png") for number in range(5)]
    for file in files:
        outcome = fleet.run("looker", "Look.", files=[file], session_id="long")
    assert outcome.output == seen(*files[2:])
    run = fleet.submit("looker", plan(call("measure", picture=files[0].id)), session_id="long")
    assert run.result(PATIENCE).status == "succeeded"
    assert results_in(run)[0].startswith("0.png")
    assert fleet.client.sessions.file("looker", "long", files[1].id).data == files[1].data


def test_the_files_of_a_turn_that_failed_do_not_fail_the_next(fleet):
    asked, limits = plan(call("draw", colour="red")), Limits(max_iterations=1)
    assert fleet.run("reader", asked, session_id="failed", limits=limits).status == "failed"
    assert "is left out, since its turn failed" in fleet.run("reader", session_id="failed").output


def test_a_workflow_passes_files_through_its_calls_and_its_replays(fleet):
    size = len(photo().data)
    run = fleet.submit(assess, Claim(order="1", photo=photo()))
    fleet.approvals(run)
    run.cancel()
    assert run.result(PATIENCE).status == "cancelled"
    resumed = run.resume()
    fleet.client.approvals.approve(fleet.approvals(resumed)[0].id, actor="ann")
    report, blue = resumed.result(PATIENCE).output, photo("blue", "blue.png")
    assert report.words == [
        f"photo.png image/png {size}",
        f"blue.png image/png {len(blue.data)}",
        f"made.png image/png {size}",
        seen(blue),
    ]
    assert (report.summary.name, report.summary.data) == ("summary.txt", b"blue.png")


def test_a_workflow_s_code_could_not_reach_an_attached_file_so_it_is_refused(fleet):
    outcome = fleet.run(assess, Claim(order="1", photo=photo()), files=[photo("blue")])
    assert "a workflow takes no files=" in outcome.error.message


def test_an_approver_may_choose_another_of_the_run_s_files_and_no_other(fleet):
    large, approvals = File(noise(20)), fleet.client.approvals
    run = fleet.submit("looker", plan(call("publish", picture=photo().id)), files=[photo(), large])
    [first] = fleet.approvals(run)
    new = refused(approvals.approve, first.id, actor="ann", input={"picture": photo("blue")})
    assert "can't hold a File" in new[1]
    approvals.approve(first.id, actor="ann", input={"picture": NOBODYS})
    [second] = fleet.approvals(run)
    assert "there is no file" in second.error
    approvals.approve(second.id, actor="ann", input={"picture": large.id})
    assert run.result(PATIENCE).status == "succeeded"
    assert results_in(run)[0].endswith(str(len(large.data)))


def test_a_model_that_takes_no_images_refuses_an_input_s_and_is_told_of_a_result_s(fleet):
    error = fleet.run("blind", "Look.", files=[photo()]).error
    assert (error.code, "model 'blind' takes no images" in error.message) == ("INVALID_INPUT", True)
    assert fleet.run("helped", "Look.", files=[photo()]).output == seen(photo())
    assert "doesn't take it" in fleet.run("blind", plan(call("draw", colour="red"))).output


def test_any_model_reads_a_text_file_up_to_the_limit_on_its_context(fleet):
    notes = File(b"Refund order 7.\n" * 100, "notes.txt")
    assert notes.data.decode() in fleet.run("blind", "Read.", files=[notes]).output
    outcome = fleet.run("blind", "Read.", files=[notes], limits=Limits(max_context_bytes=1000))
    assert outcome.error.code == "LIMIT_EXCEEDED"


def test_a_text_file_is_no_way_round_the_guards(fleet):
    assert fleet.run("guarded", files=[File(b"a forbidden word")]).error.code == "GUARD_BLOCKED"
    sent = fleet.run("guarded", files=[File(b"I am bo@example.com")]).output
    assert "I am " in sent and " AT " not in sent
    returned = fleet.run("guarded", plan(call("export"))).output
    assert "customers.csv" in returned and " AT " not in returned


def test_a_result_over_a_limit_is_unusable_and_its_write_is_not_repeated(fleet):
    run = fleet.submit(
        "looker", plan(call("album", count=4, side=2), call("album", count=1, side=600))
    )
    assert run.result(PATIENCE).output == "[]"
    many, large = results_in(run)
    assert "don't repeat it" in many and "files.max_per_message" in many
    assert "don't repeat it" in large and "files.max_bytes" in large


def test_a_submit_over_a_limit_or_with_no_files_in_files_is_refused(fleet):
    many = [photo(name=f"{number}.png") for number in range(21)]
    assert refused(fleet.submit, "looker", files=many)[0] == "LIMIT_EXCEEDED"
    large = File(b"x" * (20 * 1024 * 1024 + 1))
    assert "files.max_bytes" in refused(fleet.submit, "looker", files=[large])[1]
    for wrong in (photo(), ["photo.png"], [image()], "photo.png"):
        assert "give a list of File" in refused(fleet.submit, "looker", files=wrong)[1]


def test_what_could_not_store_a_file_refuses_it(fleet):
    client, claim = fleet.client, Claim(order="1", photo=photo())
    assert "can't hold a File" in refused(client.notify, "topic", {"photo": photo()})[1]
    assert "can't hold a File" in refused(client.schedules.set, "s", adjuster, claim, every=60)[1]


def test_an_idempotency_key_compares_the_files_too(fleet):
    first = fleet.submit("looker", files=[photo()], idempotency_key="once")
    assert fleet.submit("looker", files=[photo()], idempotency_key="once").id == first.id
    other = refused(fleet.submit, "looker", files=[photo("blue")], idempotency_key="once")
    assert other[0] == "CONFLICT"


def test_a_message_that_steers_a_live_turn_brings_its_files(fleet):
    asked, late = plan(call("publish", picture=photo().id)), photo("blue", "late.png")
    run = fleet.submit("looker", asked, files=[photo()], session_id="busy")
    [approval] = fleet.approvals(run)
    steered = fleet.submit("looker", "This too.", files=[late], session_id="busy", if_busy="steer")
    fleet.client.approvals.approve(approval.id, actor="ann")
    assert (steered.id, run.result(PATIENCE).output) == (run.id, seen(photo(), late))
    assert fleet.client.sessions.file("looker", "busy", late.id).data == late.data


def test_the_text_files_of_a_typed_input_pass_the_guards_in_a_field_or_beside_it(fleet):
    note = File(b"I am bo@example.com", "note.txt")
    run = fleet.submit("typed", Claim(order="1", photo=note))
    assert "I am [email]" in run.result(PATIENCE).output
    assert note.id not in run.result().output
    beside = fleet.run("discreet", Claim(order="1", photo=photo()), files=[File(b"a secret")])
    assert beside.error.code == "GUARD_BLOCKED"


def test_a_file_that_a_guard_rewrote_or_blocked_is_not_kept(fleet):
    first, late = File(b"I am bo@example.com"), File(b"Or al@example.com")
    run = fleet.submit("careful", files=[photo(), first], session_id="private")
    [approval] = fleet.approvals(run)
    fleet.submit("careful", "Also.", files=[late], session_id="private", if_busy="steer")
    fleet.client.approvals.approve(approval.id, actor="ann")
    assert run.result(PATIENCE).output.count("[email]") == 2
    assert fleet.approvals(run.fork("m1"))
    for file in (first, late):
        assert refused(run.file, file.id)[0] == "NOT_FOUND"
        assert refused(fleet.client.sessions.file, "careful", "private", file.id)[0] == "NOT_FOUND"
    blocked = fleet.submit("guarded", files=[word := File(b"a forbidden word")])
    assert blocked.result(PATIENCE).status == "blocked"
    assert refused(blocked.file, word.id)[0] == "NOT_FOUND"


def test_more_files_than_the_worker_allows_are_refused_and_not_dropped(fleet):
    outcome = fleet.run("looker", files=[photo(name=f"{number}.png") for number in range(4)])
    assert "files.max_per_message" in outcome.error.message


def test_the_turn_that_interrupts_another_sees_its_files(fleet):
    asked, late = plan(call("publish", picture=photo().id)), photo("blue", "late.png")
    first = fleet.submit("looker", asked, files=[photo()], session_id="hasty")
    fleet.approvals(first)
    outcome = fleet.run(
        "looker", "No, wait.", files=[late], session_id="hasty", if_busy="interrupt"
    )
    assert outcome.output == seen(photo(), late)


def test_an_overflow_that_images_caused_does_not_shorten_the_session_for_good(fleet):
    for colour in ("red", "blue"):
        assert fleet.run("narrow", "Look.", files=[photo(colour)], session_id="n").output
    assert not any(one.fitted for one in fleet.client.sessions.messages("narrow", "n"))


def test_files_count_towards_a_summary_but_for_those_of_the_input(fleet):
    first, second = (File(image(size=(1200, 1000)), name) for name in ("1.png", "2.png"))
    run = fleet.submit("brief", files=[first, second], session_id="album")
    assert run.result(PATIENCE).output == seen(first, second)
    assert not [step for step in run.inspect().steps if step.id.startswith("s")]
    assert fleet.run("brief", "And now?", session_id="album").output == "[]"
