#!/bin/sh
# Make sure that the browser tests find a Chromium. $1 is the virtual environment's bin folder.
set -eu
if [ -n "${FLDASH_CHROMIUM:-}" ] || command -v chromium >/dev/null || command -v chromium-browser >/dev/null; then
    exit 0
fi
if [ "$(id -u)" = 0 ] && [ -f /etc/debian_version ] && grep -q '^ID=debian' /etc/os-release; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium
else
    "$1/playwright" install chromium
fi
