#!/usr/bin/env bash
# fuzz.sh [SECONDS] [LIBFUZZER ARGS]: the corpus grows in build/fuzz/corpus from run to run.
set -euo pipefail
# shellcheck source=scripts/build.sh
source "$(dirname "$0")/build.sh"

seconds=1200
if [[ ${1:-} =~ ^[0-9]+$ ]]; then
  seconds=$1
  shift
fi

need_packages clang++:clang
if [[ -z $(find "$(clang++ -print-resource-dir)/lib/" -name 'libclang_rt.fuzzer*' 2>/dev/null) ]]; then
  apt_install "libclang-rt-$(clang++ -dumpversion | cut -d. -f1)-dev"
fi
build fuzz fuzz sim_driver

inputs=("$root/build/fuzz/corpus")
mkdir -p "${inputs[0]}" "$root/build/fuzz/findings"
if [[ -d $root/tests/fuzz/corpus ]]; then inputs+=("$root/tests/fuzz/corpus"); fi
# Given a file, libFuzzer runs that one input again, and takes no corpus.
for argument in "$@"; do
  if [[ -f $argument ]]; then inputs=(); fi
done
# Left to itself, libFuzzer keeps inputs to a few steps for the first hours.
on_simulator fuzz fuzz -max_total_time="$seconds" -len_control=0 -max_len=1024 \
  -artifact_prefix="$root/build/fuzz/findings/" "$@" "${inputs[@]}"
