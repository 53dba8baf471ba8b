#!/bin/sh
# Usage: run_nvcc_program.sh NVCC legacy|per-thread SIMULATOR_FOLDER
set -eu
if [ ! -x "$1" ]; then
  echo "skipped: nvcc is not installed"
  exit 77
fi
program=$(mktemp)
trap 'rm -f "$program"' EXIT
"$1" -cudart shared --default-stream "$2" -o "$program" "$(dirname "$0")/launch.cu"
LD_LIBRARY_PATH="$3" "$program"
