#!/usr/bin/env bash
# Rewrites constraints.txt from a fresh environment, so that nothing installed by hand gets in.
set -euo pipefail
cd "$(dirname "$0")/.."

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
.venv/bin/python -m venv "$fresh"
"$fresh/bin/pip" install --quiet --no-compile --editable '.[test]'
{
    echo '# The versions that the tests run on. Written by `make constraints`.'
    "$fresh/bin/pip" freeze --exclude-editable
} > "$fresh/constraints.txt"
cp "$fresh/constraints.txt" constraints.txt
