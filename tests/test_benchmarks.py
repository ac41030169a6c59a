import asyncio
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from urllib.parse import urlsplit
from xml.etree import ElementTree

import httpx2
import pytest
from click.testing import CliRunner

from benchmarks.__main__ import main, plan_for
from benchmarks.findings import Finding, at_least
from benchmarks.page import PAGE, write_page
from benchmarks.plan import COMPARISONS, Plan
from benchmarks.processes import started
from benchmarks.results import Results, load
from benchmarks.stand_in import stand_in
from benchmarks.workload import BenchmarkError, check, new_jobs


@pytest.fixture(scope="module")
def model():
    with stand_in() as running:
        yield running


def request_for(job):
    return {
        "model": "stand-in",
        "messages": [{"role": "user", "content": job.prompt}],
        "tools": [{"type": "function", "function": {"name": "add"}}],
    }


def converse(model, job, tool):
    request = request_for(job)
    while True:
        reply = httpx2.post(f"{model.base_url}/chat/completions", json=request, trust_env=False)
        message = reply.json()["choices"][0]["message"]
        if "tool_calls" not in message:
            return message["content"]
        result = tool(**json.loads(message["tool_calls"][0]["function"]["arguments"]))
        request["messages"] += [message, {"role": "tool", "content": str(result)}]


def test_an_honest_run_passes_the_check_with_three_calls(model):
    model.reset()
    [job] = new_jobs(1)
    answer = converse(model, job, lambda a, b: a + b)
    assert model.calls() == {job.prompt: 3}
    check([job], [answer], model.calls())


def test_a_run_that_skips_its_tool_gets_the_wrong_answer(model):
    model.reset()
    [job] = new_jobs(1)
    answer = converse(model, job, lambda a, b: a)
    with pytest.raises(BenchmarkError, match="was answered"):
        check([job], [answer], model.calls())


def test_a_repeated_call_cannot_hide_behind_a_missing_one():
    first, second = jobs = new_jobs(2)
    with pytest.raises(BenchmarkError, match="4 model calls, not 3"):
        check(jobs, [first.answer, second.answer], {first.prompt: 4, second.prompt: 2})


def test_a_lost_run_and_a_stray_call_fail_the_check():
    job, stray = new_jobs(2)
    with pytest.raises(BenchmarkError, match="0 answers"):
        check([job], [], {job.prompt: 3})
    with pytest.raises(BenchmarkError, match="also called"):
        check([job], [job.answer], {job.prompt: 3, stray.prompt: 1})


def test_the_stand_in_holds_many_slow_calls_at_once_even_if_they_come_in_pieces(model):
    async def hold(jobs):
        port = urlsplit(model.base_url).port
        streams = [await asyncio.open_connection("127.0.0.1", port) for _ in jobs]
        bodies = [json.dumps(request_for(job)).encode() for job in jobs]
        for (_, writer), body in zip(streams, bodies, strict=True):
            writer.write(b"POST /v1 HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body) + body[:9])
        assert model.calls() == {}
        for (_, writer), body in zip(streams, bodies, strict=True):
            writer.write(body[9:])
        model.process.wait_until(lambda: len(model.calls()) == len(jobs), "take the calls")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(streams[0][0].read(1), 0.05)
        for _, writer in streams:
            writer.close()

    model.reset(delay=3600)
    asyncio.run(hold(new_jobs(200)))


def test_cpu_time_counts_children_that_have_ended():
    burn = "import time\nwhile time.process_time() < 0.2: pass"
    script = '"$0" -c "$1"; echo burnt; read line'
    command = ["sh", "-c", script, sys.executable, burn]
    with started("sh", command, stdin=subprocess.PIPE) as parent:
        parent.wait_until(lambda: "burnt" in parent.log.read_text(), "finish")
        assert parent.cpu_seconds() >= 0.18


def figures(rate, cpu_ms):
    return {
        "runs_per_second": rate,
        "cpu_ms": cpu_ms,
        "latency_ms": 10,
        "crowd_seconds": 10,
        "peak_mb": 201,
    }


RESULTS = Results(
    Plan(),
    "Made up.",
    [],
    {
        "stepwell": [figures(99, 9)],
        "stepwell-always": [figures(1, 10), figures(90, 10), figures(95, 99)],
        "dbos": [figures(9, 40)],
        "langgraph": [figures(15.3, 20)],
    },
    [Finding("submit_many of 2,000", 2999, "runs/s", at_least(3000))],
)


def test_targets_are_judged_on_medians_and_the_right_way_up():
    judged = [(round(each.value, 2), each.holds) for each in RESULTS.targets()]
    throughput, cpu = [(10, True), (5.88, False)], (4, True)
    assert judged == [*throughput, cpu, (1, False), (3.33, False), (201, False)]


def test_no_ratio_is_claimed_against_a_peer_that_did_not_run():
    alone = replace(RESULTS, rounds={"stepwell-always": RESULTS.rounds["stepwell-always"]})
    assert [round(each.value, 2) for each in alone.targets()] == [3.33, 201]


def test_a_result_file_loads_as_it_was_saved(tmp_path):
    results = replace(RESULTS, plan=Plan(profile=tmp_path / "worker.svg"))
    results.save(tmp_path / "bench.json")
    assert load(tmp_path / "bench.json") == results


def test_writing_the_docs_replaces_the_old_figures_and_keeps_the_prose(tmp_path):
    page = shutil.copy(PAGE, tmp_path / "performance.md")
    write_page(replace(RESULTS, setting="An older machine."), page)
    write_page(RESULTS, page)
    text = page.read_text()
    assert "An older machine." not in text
    assert text.count("| 99.0 runs/s | 90.0 runs/s | 9.00 runs/s | 15.3 runs/s |") == 1
    assert "| submit_many of 2,000 | 2,999 runs/s |\n" in text
    assert text.partition("## Method")[2] == PAGE.read_text().partition("## Method")[2] != ""
    bars = ElementTree.parse(tmp_path / "performance.svg").findall("{*}rect[@x]")
    stepwell, _, dbos, _ = (float(bar.get("width")) for bar in bars[:4])
    assert stepwell == pytest.approx(11 * dbos, rel=0.01)


@pytest.mark.parametrize("part", ["--rounds=2", "--scale=0.1", "-cdbos", "-mlatency", "--slots=4"])
def test_a_partial_benchmark_is_refused_for_the_docs_before_it_starts(part):
    refused = CliRunner().invoke(main, ["--write-docs", part])
    assert refused.exit_code == 1
    assert "The docs give" in refused.output


def test_figures_from_other_settings_are_refused_for_the_docs(tmp_path):
    with pytest.raises(BenchmarkError, match="unset STEPWELL_TASK_EVENTS"):
        write_page(replace(RESULTS, overridden=["STEPWELL_TASK_EVENTS"]), tmp_path / "page.md")


def test_growth_is_planned_for_stepwell_alone():
    assert plan_for((), ()) == Plan()
    assert plan_for((), ("queued",)) == Plan(("stepwell",), ("queued",))
    assert plan_for(("dbos",), ()) == Plan(("dbos",), COMPARISONS)
    with pytest.raises(BenchmarkError, match="Stepwell alone"):
        plan_for(("dbos",), ("growth",))
