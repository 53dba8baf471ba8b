#!/usr/bin/env bash
# Packs the GPU check into build/gpu-bundle, and into an archive of that folder.
set -euo pipefail
# shellcheck source=scripts/build.sh
source "$(dirname "$0")/build.sh"

(($# == 0)) || fail "gpu-bundle takes no arguments"
build release gpu_bundle_programs

# Assembled aside, so that gpu-check never meets half a bundle.
bundle=$root/build/gpu-bundle
rm -rf "$bundle.new"
cmake --install "$root/build/release" --component gpu-bundle --prefix "$bundle.new" --strip >/dev/null
git -C "$root" describe --always --dirty >"$bundle.new/REVISION" 2>/dev/null ||
  echo unknown >"$bundle.new/REVISION"
rm -rf "$bundle"
mv "$bundle.new" "$bundle"
tar -C "$root/build" -czf "$bundle.tar.gz" gpu-bundle
say "packed $bundle ($(du -sm "$bundle" | cut -f1) MiB) and $bundle.tar.gz"
