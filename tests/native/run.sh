#!/usr/bin/env bash
# Checks every native kernel in builds that the Python tests cannot reach.
#
#   tests/native/run.sh [neon] [wide] [host] [asan] [tsan]      (default: neon wide)
#
#   neon  cross-compiled for AArch64 and run under qemu-user (Debian: g++-aarch64-linux-gnu qemu-user)
#   wide  the 512-bit kernels and x86's features, built from narrower instructions (libsimde-dev)
#   host  every instruction set that this machine has
#   asan  this machine's best instruction set under AddressSanitizer and UndefinedBehaviorSanitizer
#   tsan  the baseline under ThreadSanitizer
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
jobs=${JOBS:-$(nproc)}
source "$here/sanitizers.sh"

need() {
  command -v "$1" >/dev/null || { echo "$0: $1 is missing; Debian has it in $2" >&2; exit 1; }
}

# The linker keeps one copy of a function that several objects define. Outside a set's own namespace,
# that could be a copy with wide instructions, which the baseline would then run.
check_symbols() {
  local isa shared
  for isa in avx2 avx512; do
    shared=$(find "$1" -path "*heurcache_$isa.dir*" -name '*.o' -exec nm -C --defined-only {} + |
      awk -v own="heurcache::$isa::" '($2 ~ /^[TW]$/ && !index($0, own)) || /_GLOBAL__sub_I/')
    if [ -n "$shared" ]; then
      printf '%s kernels define shared code or a static constructor:\n%s\n' "$isa" "$shared" >&2
      exit 1
    fi
  done
}

check() {
  local build=$here/../../build/native-$1 options=() launcher=()
  case $1 in
    neon)
      options=(-DHEURCACHE_ISAS=neon)
      if [ "$(uname -m)" != aarch64 ]; then
        need aarch64-linux-gnu-g++ g++-aarch64-linux-gnu
        need qemu-aarch64 qemu-user
        options+=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
                  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_EXE_LINKER_FLAGS=-static)
        launcher=(qemu-aarch64 -cpu max)
      fi
      ;;
    wide) options=(-DHEURCACHE_ISAS="avx2;avx512" -DHEURCACHE_EMULATE_AVX512=ON) ;;
    host) ;;
    asan) options=(-DHEURCACHE_ISAS="$sanitized_isa" -DCMAKE_CXX_FLAGS="$sanitized_flags") ;;
    tsan) options=(-DHEURCACHE_ISAS=baseline -DCMAKE_CXX_FLAGS="-g1 -fsanitize=thread") ;;
    *) echo "$0: unknown build '$1'; choose from neon, wide, host, asan and tsan" >&2; exit 2 ;;
  esac
  if command -v ccache >/dev/null; then options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  echo "== $1"
  cmake -G Ninja -S "$here" -B "$build" "${options[@]}" >/dev/null
  ninja --quiet -C "$build" -j "$jobs"
  if [ "$1" = wide ] || [ "$1" = host ]; then check_symbols "$build"; fi
  "${launcher[@]}" "$build/driver"
}

[ $# -gt 0 ] || set -- neon wide
for name in "$@"; do check "$name"; done
