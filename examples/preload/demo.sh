#!/usr/bin/env bash
# Builds pipeline.cpp as any CUDA program is built, then runs it on the simulated GPU without and
# with the cache. Usage: examples/preload/demo.sh BUILD_DIR
set -euo pipefail
unset VRAMALLOC_CONF VRAMALLOC_SIM

build=$(readlink -f "${1:?usage: examples/preload/demo.sh BUILD_DIR}")
source=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/pipeline.cpp
setting() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"
"$(setting CMAKE_CXX_COMPILER)" -O1 -I"$(setting VRAMALLOC_CUDA_INCLUDE_DIR)" "$source" \
  "$build/lib/vramalloc/sim/libcudart.so.13" -o pipeline

show() {
  printf '\n$ vramalloc run %s\n' "$*"
  "$build/bin/vramalloc" run "$@"
}

echo "A program that calls cudaMalloc and cudaFree for each frame: first only watched, then cached."
show --simulate --no-cache -- ./pipeline 2>&1 | tee before
show --simulate -- ./pipeline 2>&1 | tee after
if [[ $(grep checksum before) != "$(grep checksum after)" ]]; then
  echo "demo: the program's result changed" >&2
  exit 1
fi
