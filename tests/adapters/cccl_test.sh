#!/bin/sh
# Usage: cccl_test.sh NVCC BUILD_FOLDER
set -eu
if [ ! -x "$1" ]; then
  echo "skipped: nvcc is not installed"
  exit 77
fi
here=$(dirname "$0")
program=$2/tests/adapters/cccl_test
# PTX only, since no kernel runs.
"$1" -cudart shared -arch=compute_80 -Xcompiler=-Wall,-Wextra -o "$program" "$here/cccl_test.cu" \
  -I "$here/../../include" -I "$here/../../src/sim/include" \
  -L "$2/lib" -lvramalloc -L "$2/lib/vramalloc/sim" -l:libcuda.so.1
LD_LIBRARY_PATH="$2/lib:$2/lib/vramalloc/sim" VRAMALLOC_SIM=capacity:256MiB,devices:2 "$program"
