"""The docs' examples run, their links lead somewhere, and they name all that is public.

A Python block that starts with a comment naming a file is saved under that name. A page's other
blocks are one script, run in a project whose workers serve the page's agents.
"""

import re
import subprocess
import sys

import pytest

import stepwell
from stepwell_shared.settings import Settings, Timing, load_settings
from tests.support.fleet import REPOSITORY
from tests.support.provider_server import ProviderServer, Reply

README = REPOSITORY / "README.md"
PAGES = [README, REPOSITORY / "CONTRIBUTING.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
APIS = {"openai": "openai-responses", "anthropic": "anthropic", "local": "openai-chat"}
KEYS = {"OPENAI_API_KEY": "not-a-real-key", "ANTHROPIC_API_KEY": "not-a-real-key"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@pytest.fixture(scope="module")
def providers():
    with ProviderServer(default=Reply("ok")) as server:
        entry = '[providers.{}]\napi = "{}"\nbase_url = "{}"\nfree = true\n'
        yield "".join(entry.format(alias, api, server.url) for alias, api in APIS.items())


@pages_with("python")
def test_a_page_s_python_runs(page, new_fleet, providers):
    history = [block for block in blocks(page, "toml") if block.startswith("history_url")]
    fleet = new_fleet(
        module=None, settings="".join([*history[:1], providers]), env=KEYS, by_command=True
    )
    script, saved = "", []
    for block in blocks(page, "python"):
        if named := re.match(r"# (\S+\.py)\n", block):
            (fleet.folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            fleet.write(named[1], block)
            saved.append(named[1])
        else:
            script += block
    fleet.write("page.py", script)
    if any(name.startswith("agents/") for name in saved):
        fleet.start_worker()
    commands = [[name] for name in saved if "/" not in name] + [["page.py"]] * bool(script)
    commands += [["-m", "pytest", name] for name in saved if name.startswith("tests/")]
    for command in commands:
        done = subprocess.run(
            [sys.executable, *command],
            cwd=fleet.folder,
            env=fleet.env,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr + fleet.logs


@pages_with("toml")
def test_a_page_s_settings_load(page, tmp_path):
    for block in blocks(page, "toml"):
        file = tmp_path / ("pyproject.toml" if "[tool.stepwell" in block else "stepwell.toml")
        file.write_text(block)
        assert load_settings(tmp_path).model_fields_set
        file.unlink()


@pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])
def test_a_page_s_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    for path, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)[)"]', prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    paths = [page.relative_to(REPOSITORY) for page in PAGES if page != README]
    assert [path for path in paths if f"]({path})" not in README.read_text()] == []


def test_every_public_name_and_setting_is_documented():
    words = set(re.findall(r"\w+", " ".join(page.read_text() for page in PAGES)))
    assert {*stepwell.__all__, *Settings.model_fields, *Timing.model_fields} - words == set()
