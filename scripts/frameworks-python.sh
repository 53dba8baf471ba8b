#!/usr/bin/env bash
# frameworks-python.sh newest|oldest: prints the path of a Python that has those frameworks, having
# installed them into .deps/ if their list has changed. Each set takes 5 or 6 GB.
set -euo pipefail
# shellcheck source=scripts/dependencies.sh
source "$(dirname "$0")/dependencies.sh"

folder=$root/.deps/frameworks-$1
list=$root/tests/frameworks/requirements-$1.txt
if ! cmp -s "$list" "$folder/installed.txt"; then
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv ca-certificates
  say "installing gigabytes with pip into $folder: $(grep -v '^#' "$list" | tr '\n' ' ')"
  python3 -m venv --clear "$folder"
  "$folder/bin/python" -m pip install --quiet --disable-pip-version-check \
    --requirement "$list" >&2 || fail "could not install those in $list"
  cp "$list" "$folder/installed.txt"
fi
echo "$folder/bin/python"
