#!/usr/bin/env bash
# Runs the tests that need a real model: SmolLM2-135M, served on loopback by llama.cpp.
# Both are fetched once, into .tools. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
TOOLS=$PWD/.tools
MODEL=$TOOLS/smollm2-135m-instruct.gguf
PATH=$TOOLS/llama/bin:$PATH

say() { printf 'live: %s\n' "$*" >&2; }

if ! SERVER=$(command -v llama-server); then
    CONDA=$(command -v micromamba || command -v mamba || command -v conda) || {
        say "put llama.cpp's llama-server on PATH, or install micromamba so that this script can."
        exit 1
    }
    say "installing llama.cpp from conda-forge into .tools/"
    "$CONDA" create --yes --quiet --prefix "$TOOLS/llama" --override-channels \
        --channel conda-forge 'llama.cpp=*=cpu*'
    SERVER=$TOOLS/llama/bin/llama-server
fi
PATH=${PATH#*:}

if [ ! -f "$MODEL" ]; then
    say "downloading HuggingFaceTB/SmolLM2-135M-Instruct (270 MB) and converting it"
    .venv/bin/python -m venv --clear "$TOOLS/convert"
    "$TOOLS/convert/bin/pip" install --quiet --disable-pip-version-check \
        gguf huggingface_hub ml_dtypes safetensors
    HF_HOME=$TOOLS/huggingface "$TOOLS/convert/bin/python" scripts/live_model.py "$MODEL.part"
    mv "$MODEL.part" "$MODEL"
    rm -rf "$TOOLS/convert" "$TOOLS/huggingface"
fi

PORT=$(.venv/bin/python -c 'import socket
print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
"$SERVER" --model "$MODEL" --host 127.0.0.1 --port "$PORT" --ctx-size 4096 --parallel 1 \
    --threads 1 --temp 0 --jinja --chat-template-file scripts/live_template.jinja \
    > "$TOOLS/llama.log" 2>&1 &
PID=$!
trap 'kill "$PID" 2> /dev/null; wait "$PID" || true' EXIT

for _ in $(seq 120); do
    if curl --silent --fail --noproxy '*' "http://127.0.0.1:$PORT/health" > /dev/null; then
        LIVE_MODEL_URL=http://127.0.0.1:$PORT/v1 .venv/bin/pytest -m live tests/live "$@"
        exit
    fi
    kill -0 "$PID" 2> /dev/null || break
    sleep 0.5
done
tail -n 20 "$TOOLS/llama.log" >&2
say "llama.cpp did not start. Its whole log is in .tools/llama.log."
exit 1
