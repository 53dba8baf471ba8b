# shellcheck shell=bash
# Installs what a command lacks, saying so first. System packages come through apt; everything else
# goes into .deps/. Where there is no apt, CMake names the missing libraries.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")

say() { printf 'dev: %s\n' "$*" >&2; }

fail() {
  say "$@"
  exit 1
}

has() { command -v "$1" >/dev/null; }

apt_install() {
  has apt-get || fail "please install these, as Debian names them: $*"
  local as_root=()
  if ((EUID != 0)); then
    has sudo || fail "there is no sudo; as root, run: apt-get install $*"
    as_root=(sudo)
  fi
  say "installing with ${as_root[*]:+sudo }apt-get: $*"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive
    apt-get -qq -o DPkg::Lock::Timeout=300)
  # One unreachable source fails the update, yet the packages may come from another.
  "${apt[@]}" update >&2 || say "apt-get update failed; trying with the lists at hand"
  "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null || fail "could not install: $*"
}

# Each argument is a Debian package, or PROGRAM:PACKAGE if that program on the PATH is enough.
need_packages() {
  local wanted missing=()
  for wanted in "$@"; do
    if [[ $wanted == *:* ]]; then
      has "${wanted%%:*}" || missing+=("${wanted#*:}")
    elif has apt-get; then
      [[ $(dpkg-query -W -f '${db:Status-Abbrev}' "$wanted" 2>/dev/null) == *[ih]i* ]] ||
        missing+=("$wanted")
    fi
  done
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

need_pip() {
  python3 -m pip --version >/dev/null 2>&1 || apt_install python3 python3-pip ca-certificates
}

# need_wheels FOLDER REQUIREMENTS [PIP ARGS]: fills .deps/FOLDER, again if the list has changed.
need_wheels() {
  local folder=$root/.deps/$1 list=$root/scripts/$2
  shift 2
  [[ -f $folder/installed.txt && $(<"$folder/installed.txt") == "$(<"$list")" ]] && return
  need_pip
  say "installing with pip into $folder: $(grep -v '^#' "$list" | tr '\n' ' ')"
  rm -rf "$folder"
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check \
    --target "$folder" --requirement "$list" "$@" >&2 || fail "could not install those in $list"
  cp "$list" "$folder/installed.txt"
}

need_build_dependencies() {
  need_packages g++:g++ cmake:cmake ninja:ninja-build make:make pkg-config:pkg-config \
    python3:python3 libabsl-dev libspdlog-dev libcli11-dev nlohmann-json3-dev zlib1g-dev \
    libgtest-dev libgmock-dev libbenchmark-dev
  cmake -P "$root/cmake/CudaHeaders.cmake" 2>/dev/null || need_wheels cuda cuda-headers.txt --no-deps
}
