#!/bin/sh
# Checks vramalloc on this machine's GPU. Needs only NVIDIA's driver and glibc. Try --help.
bundle=$(dirname "$(readlink -f "$0")")
LD_LIBRARY_PATH=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export LD_LIBRARY_PATH

# The machine's own C++ library stays in use if it will do: its PyTorch may need a newer one.
for program in "$bundle"/bin/*; do
  case $(LC_ALL=C LD_TRACE_LOADED_OBJECTS=1 "$program" 2>&1) in
    *"not found"*)
      LD_LIBRARY_PATH=$bundle/lib/fallback:$LD_LIBRARY_PATH
      break
      ;;
  esac
done
exec "$bundle/bin/gpu-check" "$@"
