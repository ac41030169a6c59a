"""Loading a project's agents."""

import sys

import pytest

from stepwell import StepwellError
from stepwell_shared.settings import load_settings
from stepwell_workers.project.loading import load_project
from stepwell_workers.user_code.cores import roomier_core

HEAD = "from stepwell import define_agent\nfrom tests.support.agents import agent\n"
REAL = "a = define_agent(name='a', description='A.', model='gpt-6-luna', {})"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key")
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)

    def load(files):
        for name, text in files.items():
            file = tmp_path / "agents" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes((HEAD + text).encode() if isinstance(text, str) else text)
        return load_project(load_settings(tmp_path))

    return load


def test_agents_are_found_at_any_depth_and_may_import_each_other(load):
    project = load(
        {
            "one.py": "from agents.deep.er.two import two\none = agent('one', agents=['two'])",
            "deep/er/two.py": "from ..._words import NAME\ntwo = agent(NAME)",
            "with-hyphen.py": "three = agent('three')",
            "_words.py": "NAME = 'two'",
            "_lib/quiet.py": "",
            "empty.py": "",
            ".backup/old.py": "raise SystemExit",
        }
    )
    assert set(project.agents) == {"one", "two", "three"}
    assert [warning.split()[0] for warning in project.warnings] == ["agents/empty.py"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.py": "x = agent('a')", "b.py": "x = agent('a')"}, "agents/a.py and agents/b.py"),
        ({"a.py": "x = ("}, "agents/a.py, line 3: SyntaxError"),
        ({"a.py": "import no_such_package"}, "line 3: ModuleNotFoundError"),
        ({"a.py": "from . import _b", "_b.py": "1 / 0"}, "agents/_b.py, line 3: ZeroDivision"),
        ({"a.py": "x = agent('a', output_retries=-1)"}, "line 3: agent 'a': output_retries"),
        ({"a.py": "x = agent('alpha', agents=['alpah'])"}, "Did you mean 'alpha'"),
        ({"a.v2.py": "x = agent('a')"}, "Rename it"),
        ({"a.py": ""}, "no file there has an agent"),
        ({}, "stepwell init"),
        ({"a.py": REAL.format("auth='opnai', instructions='x'")}, "Did you mean 'openai'"),
        ({"a.py": REAL.format("auth='anthropic', instructions='x'")}, "ANTHROPIC_API_KEY"),
        ({"a.py": REAL.format("auth='openai', instructions_file='a.md'")}, "a.md: No such file"),
    ],
)
def test_a_broken_project_is_refused_with_the_place(load, files, words):
    with pytest.raises(StepwellError, match="INVALID_CONFIG") as refusal:
        load(files)
    assert words in refusal.value.message


def test_instructions_are_read_beside_the_agent_s_file_however_they_were_saved(load):
    source = REAL.format("auth='openai', instructions_file='a.md'")
    project = load({"in/a.py": source, "in/a.md": "Be kind.\r\nÜber.\r\n\r\n".encode("utf-8-sig")})
    assert project.agents["a"].instructions == "Be kind.\nÜber."


def test_a_worker_leaves_its_core_only_when_others_crowd_it():
    assert roomier_core({0: 0.0, 1: 0.9}, core=0, used=0.5) == 1
    assert roomier_core({0: 0.0, 1: 1.0}, core=0, used=1.0) == 0
    assert roomier_core({0: 0.9, 1: 1.0}, core=0, used=0.0) == 0
