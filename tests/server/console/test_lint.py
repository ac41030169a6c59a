"""The lint of the console's JavaScript can fail, and leaves vendored files alone."""

import shutil
import subprocess

import pytest

from tests.support.fleet import REPOSITORY

CONSOLE = "stepwell/server/console"


@pytest.mark.parametrize(
    ("file", "old", "new", "rule"),
    [
        ("pages/runs/run.js", "count, dollars, ", "count, ", "noUndeclaredVariables"),
        ("core/format.js", "export function dollars", "function dollars", "noUnresolvedImports"),
        ("vendor/htm.js", "var ", "nowhere(); var ", None),
    ],
)
def test_an_undefined_name_fails_the_lint_unless_it_is_vendored(tmp_path, file, old, new, rule):
    assert shutil.which("biome"), "this needs biome on PATH: `make lint` installs it"
    shutil.copytree(REPOSITORY / CONSOLE, tmp_path / CONSOLE)
    shutil.copy(REPOSITORY / "biome.json", tmp_path)
    planted = tmp_path / CONSOLE / file
    assert old in planted.read_text()
    planted.write_text(planted.read_text().replace(old, new, 1))
    linted = subprocess.run(["biome", "lint"], cwd=tmp_path, capture_output=True, text=True)
    assert linted.returncode == bool(rule) and (rule or "") in linted.stderr, linted.stderr
