#!/bin/sh
# Make sure that the integration tests find an nginx. Unless the machine has one, it goes into $1/sbin.
set -eu
target=$1
if [ -x "$target/sbin/nginx" ] || command -v nginx >/dev/null; then
    exit 0
fi
if ! command -v apt-get >/dev/null; then
    echo "The integration tests need nginx. Install it with your package manager, and put it on the PATH." >&2
    exit 1
fi

# Installing the package would start a public web server, so it is only unpacked. That needs no root either.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/lists/partial" "$scratch/cache"
scratch_apt() {
    apt-get -qq -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch/cache" "$@"
}
chmod 755 "$scratch"
scratch_apt update
(cd "$scratch" && scratch_apt download nginx && dpkg-deb -x nginx_*.deb unpacked)
if ! "$scratch/unpacked/usr/sbin/nginx" -v; then
    echo "This system's nginx package does not run unpacked. Install it, and put it on the PATH." >&2
    exit 1
fi
mkdir -p "$target/sbin"
cp "$scratch/unpacked/usr/sbin/nginx" "$target/sbin/nginx"
