#!/usr/bin/env bash
# package_test.sh CASE: installs the build outside the checkout, moves the tree, and uses it as a
# customer would. CMakeLists.txt sets the variables in capitals.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset LD_LIBRARY_PATH VRAMALLOC_CONF VRAMALLOC_SIM

"$CMAKE" --install "$BUILD" --prefix "$work/first" >/dev/null
mv first moved
cp -r "$SOURCE/examples" .
prefix=$work/moved
lib=$prefix/$LIBDIR
export PKG_CONFIG_PATH=$lib/pkgconfig

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

skip() {
  echo "SKIPPED: $*"
  exit 77
}

# prints TEXT COMMAND...: the command must succeed and print the text.
prints() {
  local output
  output=$("${@:2}") || fail "${*:2} failed after printing: $output"
  [[ $output == *"$1"* ]] || fail "${*:2} did not print '$1' but: $output"
}

# refuses TEXT COMMAND...: the command must fail and print the text.
refuses() {
  local output
  if output=$("${@:2}" 2>&1); then fail "${*:2} succeeded"; fi
  [[ $output == *"$1"* ]] || fail "${*:2} did not print '$1' but: $output"
}

simulated() { LD_LIBRARY_PATH=$lib/vramalloc/sim VRAMALLOC_SIM=capacity:4GiB "$@"; }

build_with_cmake() {
  "$CMAKE" -S examples -B out -DCMAKE_PREFIX_PATH="$prefix" "$@"
  "$CMAKE" --build out
}

run_runtime_examples() {
  local backend
  for backend in vmm malloc async; do
    VRAMALLOC_CONF=backend:$backend prints 'launch 3 copied' simulated out/graph
  done
  for backend in vmm malloc; do
    VRAMALLOC_CONF=backend:$backend prints 'the parent read "pong"' simulated out/ipc
  done
}

command_runs_from_a_moved_tree() {
  printf '%s\n' op,id,bytes,stream alloc,1,4096,0 free,1,,0 >trace.csv
  prints "$VERSION" "$prefix/bin/vramalloc" --version
  LD_DEBUG=libs "$prefix/bin/vramalloc" replay trace.csv 2>loader.log || fail "$(tail loader.log)"
  grep -q "calling init: $prefix/.*libvramalloc.so" loader.log || fail "another library was loaded"
  grep -q "calling init: $prefix/.*libcuda.so.1" loader.log || fail "another simulator was loaded"
  if grep -F "$BUILD" loader.log; then fail "the build tree was searched"; fi
  if grep -rIF -e "$work/first" -e "$SOURCE" "$prefix"; then fail "a file holds a fixed path"; fi
}

examples_build_with_cmake() {
  build_with_cmake -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON
  prints "vramalloc $VERSION: 99 hits, 1 miss" simulated out/basics
  prints 'after a trim, 0 bytes are reserved' simulated out/basics
}

examples_build_with_pkg_config() {
  local flags runtime
  prints "$VERSION" pkg-config --modversion vramalloc
  read -ra flags < <(pkg-config --cflags --libs vramalloc)
  flags+=(-Wall -Wextra -Werror "-Wl,-rpath,$(pkg-config --variable=libdir vramalloc)")
  runtime=(-isystem "$CUDA_INCLUDE" "$(pkg-config --variable=simulatordir vramalloc)/libcudart.so.13")
  mkdir out
  "$CC" -std=c99 examples/basics.c "${flags[@]}" -o out/basics
  "$CC" -std=c99 examples/ipc.c "${flags[@]}" "${runtime[@]}" -o out/ipc
  "$CXX" examples/graph.cpp "${flags[@]}" "${runtime[@]}" -o out/graph
  prints '99 hits, 1 miss' simulated out/basics
  run_runtime_examples
}

cuda_examples_build_with_cmake() {
  [[ -x $NVCC ]] || skip "the CUDA headers in $CUDA_INCLUDE came without nvcc"
  build_with_cmake -DCUDAToolkit_ROOT="$(dirname "$NVCC")/.."
  prints 'the input came back unchanged' simulated out/kernel --kernels-do-not-run
  refuses 'output[i] == 3 * input[i]: does not hold' simulated out/kernel
  run_runtime_examples
}

headers_need_no_cuda() {
  local strict=(-pedantic-errors -Wall -Wextra -Wconversion -Werror -I "$prefix/include")
  printf '#include <vramalloc/%s>\n' vramalloc.h vramsim.h >c.c
  echo '#include <vramalloc/buffer.hpp>' >cpp.cpp
  "$CC" -std=c99 -Wstrict-prototypes "${strict[@]}" -fsyntax-only -MD -MF c.d c.c
  "$CXX" -std=c++14 -Wold-style-cast "${strict[@]}" -fsyntax-only -MD -MF cpp.d cpp.cpp
  if grep -E '/(cuda[a-z_]*|driver_types)\.h' c.d cpp.d; then fail "a CUDA header was read"; fi

  prints "= ${VERSION//./ }" "$CC" -E -P -include c.c "${strict[@]}" - \
    <<<'= VRAM_VERSION_MAJOR VRAM_VERSION_MINOR VRAM_VERSION_PATCH'
}

libraries_need_only_glibc() {
  local library needed
  prints "[libvramalloc.so.${VERSION%%.*}]" readelf -d "$lib/libvramalloc.so"
  for library in "$lib/libvramalloc.so.$VERSION" "$lib"/vramalloc/sim/lib{cuda.so.1,cudart.so.13}; do
    needed=$(readelf -d "$library" | grep NEEDED)
    if grep -vE '\[(lib(c|m|dl|rt|pthread)\.so|ld-linux)' <<<"$needed"; then
      fail "$library needs more than glibc"
    fi
  done
}

library_exports_exactly_its_header() {
  grep -oP '^VRAM_API [^(]*\b\Kvramp?_\w+(?=\()' -h "$prefix/include/vramalloc/vramalloc.h" \
    "$lib/vramalloc/include/capi/private.h" | sort >declared
  # Type A is the name of a symbol version.
  nm -D --defined-only "$lib/libvramalloc.so" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' |
    sort >exported
  diff declared exported || fail "the header (<) and the library (>) differ"
}

missing_dependencies_are_named() {
  mkdir checkout
  cp -r "$SOURCE"/{CMakeLists.txt,cmake} checkout
  local configure=(env -u CUDA_PATH CUDA_HOME=/nowhere "$CMAKE" -S checkout -B out
    -DCMAKE_DISABLE_FIND_PACKAGE_spdlog=ON -DCMAKE_DISABLE_FIND_PACKAGE_ZLIB=ON)
  refuses 'sudo apt-get install libspdlog-dev zlib1g-dev' "${configure[@]}"
  refuses 'python3 -m pip install' "${configure[@]}"
}

gpu_check_kernels_assemble() {
  local ptxas=${NVCC%nvcc}ptxas architecture kernel
  [[ -x $ptxas ]] || skip "the CUDA headers in $CUDA_INCLUDE came without ptxas"
  for architecture in sm_75 sm_90 sm_120; do
    "$ptxas" --warning-as-error -arch "$architecture" "$SOURCE/src/gpucheck/kernels.ptx" -o k.cubin
  done
  grep -oP 'launch\("\K\w+' "$SOURCE/src/gpucheck/lane.cpp" >launched
  while read -r kernel; do prints " $kernel" readelf -sW k.cubin; done <launched
}

"$1"
