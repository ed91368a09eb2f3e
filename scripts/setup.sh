#!/bin/sh
# Installs whatever is missing: Tesseract, uv, and the locked environment in .venv.
# With --tests also Chromium, ip and the page generator's fonts, where apt has them: some tests skip without.
set -eu
cd "$(dirname "$0")/.."

apt_install() {
    if ! command -v apt-get >/dev/null; then
        echo "Missing: $*. On macOS, run: brew install uv tesseract libomp" >&2
        exit 1
    fi
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@"
}

command -v tesseract >/dev/null || apt_install tesseract-ocr
if [ "${1:-}" = --tests ] && command -v apt-get >/dev/null; then
    command -v chromium >/dev/null || apt_install --no-install-recommends chromium || true
    command -v ip >/dev/null || apt_install iproute2 || true
fi

uv=$(command -v uv || echo .uv/bin/uv)
if ! "$uv" --version >/dev/null 2>&1; then
    # In an environment of its own, since Debian's Python refuses a global pip install.
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv ca-certificates
    python3 -m venv .uv
    .uv/bin/pip install --quiet uv
    uv=.uv/bin/uv
fi
"$uv" sync --locked --all-extras

if [ "${1:-}" = --tests ] && command -v apt-get >/dev/null; then
    fonts=$(.venv/bin/python -c 'from docengine.synthesis import font_catalog as c; print(*c.find_missing_font_packages())')
    # shellcheck disable=SC2086
    [ -z "$fonts" ] || apt_install --no-install-recommends $fonts || true
fi
