"""A real install, outside the checkout, with no package but its own dependencies."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import Distribution, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.install.outside import call, copy_example
from tests.support.fleet import REPOSITORY


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of what the image is built from, which is all that an install may need."""
    copy = tmp_path_factory.mktemp("source")
    for line in (REPOSITORY / ".dockerignore").read_text().splitlines():
        if line.startswith("!") and line.endswith("/"):
            ignore = shutil.ignore_patterns("__pycache__", ".stepwell", ".env")
            shutil.copytree(REPOSITORY / line[1:], copy / line[1:], symlinks=True, ignore=ignore)
        elif line.startswith("!"):
            shutil.copy(REPOSITORY / line[1:], copy)
    return copy


def wheel(source, folder):
    """Built from the source distribution, so that both are checked."""
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


def git_url(source, folder):
    shutil.copytree(source, folder, symlinks=True)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        call(*git, *command)
    return f"git+file://{folder}"


def link_dependencies(package, extras, site):
    """Lend the declared dependencies from this environment, so that nothing is downloaded."""
    for need in map(Requirement, package.requires or ()):
        if need.marker and not any(need.marker.evaluate({"extra": one}) for one in ("", *extras)):
            continue
        lent = distribution(need.name)
        assert need.specifier.contains(lent.version, prereleases=True), need
        for top in {file.parts[0] for file in lent.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(lent.locate_file(top))
        link_dependencies(lent, need.extras, site)


@pytest.mark.parametrize("origin", [wheel, git_url] if os.environ.get("SOAK") else [wheel])
def test_the_demo_runs_from_an_install_and_asks_nothing(source, tmp_path, origin):
    venv.create(home := tmp_path / "venv", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-cache-dir")
    call(*pip, "--no-build-isolation", "--target", site, origin(source, tmp_path / "origin"))
    link_dependencies(Distribution.at(next(site.glob("stepwell-*.dist-info"))), (), site)

    stepwell = (home / "bin/python", site / "bin/stepwell")
    outside = {"cwd": tmp_path, "env": {"PATH": os.environ["PATH"]}}
    demo = call(*stepwell, "demo", **outside)
    assert "has 1 payment:\n  Refunded $80 on order 1042.\n" in demo.stdout
    assert re.search(r"(?s)the worker is dead.*tool refund[^\n]* in doubt", demo.stderr)
    assert "The conversation cost $0.012." in demo.stdout
    assert "The model is scripted" in demo.stderr
    assert "stepwell demo --model" in demo.stderr.splitlines()[-1]

    if origin is wheel:
        # `make soak` runs them whole. This finds one that needs what the wheel lacks.
        for example, agent in {"chat": "support", "invoices": "invoices"}.items():
            outside_copy = outside | {"cwd": copy_example(example, tmp_path)}
            assert agent in call(*stepwell, "agent", "list", **outside_copy).stdout

    call(*stepwell, "init", **outside)
    for command in ("dev", "serve"):
        done = subprocess.run([*stepwell, command], capture_output=True, text=True, **outside)
        assert (done.returncode, "the extra `server`" in done.stderr) == (1, True), done.stderr
