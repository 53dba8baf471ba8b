#!/bin/sh
# Usage: cccl_test.sh NVCC BUILD_FOLDER [NVCC FLAGS]
set -eu
nvcc=$1 build=$2 here=$(dirname "$0")
shift 2
if [ ! -x "$nvcc" ]; then
  echo "skipped: nvcc is not installed"
  exit 77
fi
program=$(mktemp)
trap 'rm -f "$program"' EXIT
# PTX only, since no kernel runs.
"$nvcc" -cudart shared -arch=compute_80 -Xcompiler=-Wall,-Wextra -o "$program" "$here/cccl_test.cu" \
  -I "$here/../../include" -I "$here/../../src/sim/include" "$@" \
  -L "$build/lib" -lvramalloc -L "$build/lib/vramalloc/sim" -l:libcuda.so.1
LD_LIBRARY_PATH="$build/lib:$build/lib/vramalloc/sim" VRAMALLOC_SIM=capacity:256MiB,devices:2 "$program"
