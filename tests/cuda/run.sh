#!/usr/bin/env bash
# Tests the CUDA back end without a GPU. Usage: run.sh PYTHON [pytest arguments]
#
# PYTHON needs heurcache and its `test` group; g++ and make must be installed. The rest is fetched
# or built into .cache/cuda: a CUDA toolkit unless one is found, NVRTC, PyCUDA and the emulator.
# With pytest arguments, only the tests that they select run, on the emulator.
set -euo pipefail
python=$(command -v "$1")
shift
root=$(cd "$(dirname "$0")/../.." && pwd)
here=$root/tests/cuda
cache=$root/.cache/cuda
pycuda_version=2026.1
toolkit=(nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-nvvm==13.0.88
  nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85 nvidia-cuda-profiler-api==13.0.85)
nvrtc=nvidia-cuda-nvrtc==13.0.88
mkdir -p "$cache"

# fetch FOLDER PACKAGE...: the folder appears only when it is whole. PYTHON itself may have no pip.
fetch() {
  local folder=$1
  shift
  [ -d "$folder" ] && return
  echo "Fetching $*"
  rm -rf "$folder.partial"
  "$python" -m venv --clear "$cache/pip"
  "$cache/pip/bin/python" -m pip --quiet --disable-pip-version-check \
    install --no-deps --target "$folder.partial" "$@"
  mv "$folder.partial" "$folder"
}

is_toolkit() {
  [ -x "$1/bin/nvcc" ] && [ -f "$1/include/cudaProfiler.h" ] &&
    "$1/bin/nvcc" --version | grep -q 'release 13\.'
}

CUDA_HOME=${CUDA_HOME:-/usr/local/cuda}
if ! is_toolkit "$CUDA_HOME"; then
  fetch "$cache/toolkit" "${toolkit[@]}"
  CUDA_HOME=$cache/toolkit/nvidia/cu13
fi
export CUDA_HOME
fetch "$cache/nvrtc" "$nvrtc"
export HEURCACHE_TEST_CUDA=1 HEURCACHE_STORE=none
pytest=("$python" -m pytest -q -p no:cacheprovider)

# The real compilers need neither PyCUDA nor the emulator, so they work while those are built.
if [ $# = 0 ]; then
  PYTHONPATH=$cache/nvrtc${PYTHONPATH:+:$PYTHONPATH} \
    "${pytest[@]}" "$here/compiled" >"$cache/compiled.log" 2>&1 &
  compiling=$!
  trap 'kill "$compiling" 2>/dev/null || true' EXIT
fi

pycuda=$cache/pycuda-$pycuda_version-$("$python" -c 'import sys; print(sys.implementation.cache_tag)')
if [ ! -d "$pycuda" ]; then
  echo "Building PyCUDA $pycuda_version, which takes about two minutes"
  "$here/build_pycuda.sh" "$python" "$pycuda_version" "$pycuda"
fi
export EMULATOR_BUILD=$cache/emulator
make -s -C "$here/emulator" BUILD="$EMULATOR_BUILD" PYCUDA="$pycuda"

[ $# = 0 ] && set -- "$here/device" "$here/emulated"
status=0
PATH=$EMULATOR_BUILD/bin:$(dirname "$python"):$PATH \
  LD_LIBRARY_PATH=$EMULATOR_BUILD${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
  PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$pycuda XDG_CACHE_HOME=$EMULATOR_BUILD/cache \
  "${pytest[@]}" --capture=sys "$@" || status=$?

if [ -n "${compiling:-}" ]; then
  wait "$compiling" || status=$?
  trap - EXIT
  cat "$cache/compiled.log"
fi
exit "$status"
