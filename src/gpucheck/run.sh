#!/bin/sh
# Checks vramalloc on this machine's GPU. Needs only NVIDIA's driver and glibc. Try --help.
bundle=$(dirname "$(readlink -f "$0")")
LD_LIBRARY_PATH=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} exec "$bundle/bin/gpu-check" "$@"
