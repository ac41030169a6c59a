#!/usr/bin/env bash
# Sets up what is named and missing: python, python-test, redis, postgres, biome, chromium, firefox,
# compose, chat-clients.
# Python packages go to .venv and programs from conda-forge to .tools. The system's package
# manager is the last resort, since it needs root and changes more than this folder.
set -euo pipefail
cd "$(dirname "$0")/.."
TOOLS=$PWD/.tools
PATH=$TOOLS/bin:$PATH

say() { printf 'setup: %s\n' "$*" >&2; }
fail() { say "$@"; exit 1; }
have() { command -v "$1" > /dev/null; }

# Runs a command, and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { printf '%s\n' "$output" | tail -n 20 >&2; return 1; }
}

# from_conda_forge PACKAGE PROGRAM...
from_conda_forge() {
    local package=$1 prefix=$TOOLS/$2 conda program
    shift
    for conda in micromamba mamba conda; do
        have "$conda" || continue
        say "installing $package from conda-forge into .tools/"
        rm -rf "$prefix"
        quietly "$conda" create --yes --prefix "$prefix" --override-channels \
            --channel conda-forge "$package" || return 1
        mkdir -p "$TOOLS/bin"
        for program; do ln -sf "$prefix/bin/$program" "$TOOLS/bin/"; done
        hash -r
        return
    done
    return 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"
    elif ! have sudo; then return 1
    elif [ -t 0 ]; then sudo "$@"
    else sudo --non-interactive "$@"
    fi
}

# from_the_system APT_PACKAGE DNF_PACKAGE BREW_FORMULA; an empty name means "not there".
from_the_system() {
    if have apt-get && [ -n "$1" ]; then
        say "installing $1 with apt-get"
        quietly as_root apt-get update || true # One broken source must not stop the install.
        quietly as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install --yes --no-install-recommends "$1"
    elif have dnf && [ -n "$2" ]; then
        say "installing $2 with dnf"
        quietly as_root dnf install --assumeyes "$2"
    elif have brew && [ -n "$3" ]; then
        say "installing $3 with Homebrew"
        quietly brew install "$3"
    else
        return 1
    fi
}

make_venv() {
    local python
    for python in python3 python3.14 python3.13 python3.12 python3.11; do
        if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2> /dev/null
        then
            say "creating .venv with $("$python" --version)"
            "$python" -m venv --clear .venv
            return
        fi
    done
    return 1
}

# setup_python [EXTRAS]
setup_python() {
    local extras=${1:-} wanted
    .venv/bin/python -c '' 2> /dev/null \
        || make_venv \
        || { from_conda_forge 'python=3.12' python3.12 && make_venv; } \
        || { from_the_system python3-venv python3.12 python && make_venv; } \
        || fail "Stepwell needs Python 3.11 or later, with its venv module. Install it and try again."

    # The path counts too: an editable install points at the folder that it was made in.
    wanted="$PWD $(cat pyproject.toml constraints.txt | cksum)"
    case "$(cat .venv/.installed 2> /dev/null)" in
        "$wanted [test]" | "$wanted $extras") return ;;
    esac
    say "installing stepwell$extras into .venv, with the versions in constraints.txt"
    .venv/bin/python -m pip --version > /dev/null 2>&1 || quietly .venv/bin/python -m ensurepip
    # Compiling every module of every package would take longer than the rest of the install.
    quietly .venv/bin/python -m pip install --no-compile --constraint constraints.txt \
        --editable ".$extras"
    echo "$wanted $extras" > .venv/.installed
}

have_redis() {
    local server
    for server in redis-server valkey-server; do
        [[ $("$server" --version 2> /dev/null) =~ v=([7-9]|[1-9][0-9])\. ]] && return
    done
    return 1
}

setup_redis() {
    have_redis \
        || from_conda_forge 'redis-server>=7' redis-server redis-cli \
        || from_the_system redis-server valkey redis \
        || true
    have_redis || fail "Stepwell needs redis-server or valkey-server, 7.0 or later, on PATH." \
        "Install one, or install micromamba so that this script can."
}

have_postgres() { have initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' > /dev/null; }

# The system's comes first: run by root, the tests start it as a user who may not see .tools.
setup_postgres() {
    have_postgres \
        || { [ "$(id -u)" = 0 ] && from_the_system postgresql postgresql-server ''; } \
        || from_conda_forge postgresql initdb \
        || from_the_system postgresql postgresql-server postgresql \
        || true
    have_postgres || fail "the tests need PostgreSQL's initdb on PATH. Install it and try again."
}

chromium_from_playwright() {
    local find='from playwright.sync_api import sync_playwright
with sync_playwright() as playwright: print(playwright.chromium.executable_path)'
    say "installing Playwright's Chromium into .tools/"
    local -x PLAYWRIGHT_BROWSERS_PATH=$TOOLS/playwright
    quietly .venv/bin/playwright install chromium --no-shell || return 1
    mkdir -p "$TOOLS/bin"
    printf '#!/bin/sh\nexec "%s" "$@"\n' "$(.venv/bin/python -c "$find")" > "$TOOLS/bin/chromium"
    chmod +x "$TOOLS/bin/chromium"
}

setup_chromium() {
    have chromium \
        || { from_the_system chromium '' '' && have chromium; } \
        || chromium_from_playwright \
        || fail "the browser tests need chromium on PATH. Install it and try again."
}

setup_firefox() {
    { have firefox || from_conda_forge firefox firefox; } \
        && { have geckodriver || from_conda_forge geckodriver geckodriver; } \
        || say "Firefox and geckodriver are not here, so the console's tests in Firefox will be skipped."
}

# Pinned, because a new version brings new rules.
setup_biome() {
    local version=2.4.10
    [ "$(biome --version 2> /dev/null)" = "Version: $version" ] \
        || from_conda_forge "biome=$version" biome \
        || fail "the console's lint needs Biome $version on PATH." \
            "Install it, or install micromamba so that this script can."
}

setup_compose() {
    docker compose version > /dev/null 2>&1 \
        || have docker-compose \
        || from_conda_forge docker-compose docker-compose \
        || from_the_system '' '' docker-compose \
        || say "Docker Compose is not here, so the tests of docker-compose.yml will be skipped."
}

# The tests of the chat routes run these. They are pinned, since each release changes its protocol.
setup_chat_clients() {
    local wanted='ai@7.1.5 @ag-ui/client@1.0.5' folder=$TOOLS/chat-clients
    { have node && have npm && node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)'; } \
        || from_conda_forge 'nodejs=24' node npm \
        || fail "the tests of the chat routes need Node 22 or later on PATH." \
            "Install it, or install micromamba so that this script can."
    if [ "$(cat "$folder/.installed" 2> /dev/null)" != "$wanted" ]; then
        say "installing $wanted from npm into .tools/"
        rm -rf "$folder"
        mkdir -p "$folder"
        # shellcheck disable=SC2086
        quietly npm install --prefix "$folder" --no-package-lock --ignore-scripts --no-audit \
            --no-fund --save-exact $wanted
        echo "$wanted" > "$folder/.installed"
    fi
    # Node, finding those packages.
    mkdir -p "$TOOLS/bin"
    printf '#!/bin/sh\nNODE_PATH="%s" exec "%s" "$@"\n' "$folder/node_modules" "$(command -v node)" \
        > "$TOOLS/bin/node-with-chat-clients"
    chmod +x "$TOOLS/bin/node-with-chat-clients"
}

for need; do
    case $need in
        python) setup_python ;;
        python-test) setup_python '[test]' ;;
        redis | postgres | biome | chromium | firefox | compose) "setup_$need" ;;
        chat-clients) setup_chat_clients ;;
        *) fail "nothing is known of '$need'." ;;
    esac
done
