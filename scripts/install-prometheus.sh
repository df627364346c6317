#!/bin/sh
# Unpacks Debian's Prometheus, with promtool, into .tools/prometheus for the tests. No service is added.
set -eu
cd "$(dirname "$0")/.."
folder=$PWD/.tools/prometheus
[ ! -e "$folder/installed" ] || exit 0

download=$(mktemp -d)
trap 'rm -rf "$download"' EXIT
cd "$download"
apt-get -qq download prometheus 2>/dev/null || {
    apt-get -qq -o DPkg::Lock::Timeout=300 update
    apt-get -qq download prometheus
}
mkdir -p "$folder"
dpkg-deb -x prometheus_*.deb "$folder"
"$folder/usr/bin/promtool" --version >"$download/version" 2>&1
mv "$download/version" "$folder/installed"
