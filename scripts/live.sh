#!/usr/bin/env bash
# Runs the tests that need a real model: SmolLM2-135M and SmolVLM-256M, served on loopback by
# llama.cpp. All are fetched once, into .tools. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
TOOLS=$PWD/.tools
MODEL=$TOOLS/smollm2-135m-instruct.gguf
VISION_MODEL=$TOOLS/smolvlm-256m-instruct.gguf
IMAGE_ENCODER=$TOOLS/smolvlm-256m-images.gguf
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

if [ ! -f "$MODEL" ] || [ ! -f "$VISION_MODEL" ]; then
    say "downloading SmolLM2-135M-Instruct and SmolVLM-256M-Instruct (790 MB) and converting them"
    .venv/bin/python -m venv --clear "$TOOLS/convert"
    "$TOOLS/convert/bin/pip" install --quiet --disable-pip-version-check \
        gguf huggingface_hub ml_dtypes safetensors
    convert() { HF_HOME=$TOOLS/huggingface "$TOOLS/convert/bin/python" -B "$@"; }
    convert scripts/live_model.py "$MODEL.part"
    convert scripts/live_vision_model.py "$VISION_MODEL.part" "$IMAGE_ENCODER"
    mv "$MODEL.part" "$MODEL"
    mv "$VISION_MODEL.part" "$VISION_MODEL"
    rm -rf "$TOOLS/convert" "$TOOLS/huggingface"
fi

PIDS=()
trap 'kill "${PIDS[@]}" 2> /dev/null; wait || true' EXIT

# Takes the name of its log and more options, and sets URL.
serve() {
    local log=$1.log port
    port=$(.venv/bin/python -c 'import socket
print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
    "$SERVER" --host 127.0.0.1 --port "$port" --ctx-size 4096 --parallel 1 --threads 1 --temp 0 \
        --jinja "${@:2}" > "$TOOLS/$log" 2>&1 &
    PIDS+=($!)
    URL=http://127.0.0.1:$port/v1
    for _ in $(seq 120); do
        curl --silent --fail --noproxy '*' "http://127.0.0.1:$port/health" > /dev/null && return
        kill -0 $! 2> /dev/null || break
        sleep 0.5
    done
    tail -n 20 "$TOOLS/$log" >&2
    say "llama.cpp did not start. Its whole log is in .tools/$log."
    exit 1
}

serve llama --model "$MODEL" --chat-template-file scripts/live_template.jinja
export LIVE_MODEL_URL=$URL
serve llama-vision --model "$VISION_MODEL" --mmproj "$IMAGE_ENCODER" \
    --chat-template-file scripts/live_vision_template.jinja
export LIVE_VISION_URL=$URL
.venv/bin/pytest -m live tests/live "$@"
