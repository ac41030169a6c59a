#!/usr/bin/env bash
# Runs the tests with each of Stepwell's own dependencies at its lower bound. What those depend on,
# and the tools of the tests, are as new as they allow. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

lowest=$PWD/.tools/lowest
.venv/bin/python -m venv --clear "$lowest"
.venv/bin/python - > "$lowest/constraints.txt" << 'PYTHON'
import re, tomllib

with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
extras = [needs for name, needs in project["optional-dependencies"].items() if name != "test"]
for need in sum(extras, project["dependencies"]):
    name, bound = re.match(r"([\w-]+)(?:\[.*\])?>=([\w.]+)", need).groups()
    print(f"{name}=={bound}")
PYTHON
# The test client of that old a FastAPI, which a guide's example uses, needs httpx.
"$lowest/bin/pip" install --quiet --constraint "$lowest/constraints.txt" --editable '.[test]' httpx
PATH=$lowest/bin:$PATH pytest -n 4 --dist loadfile "$@"
