#!/usr/bin/env bash
# Tests the CUDA back end without a GPU. Usage: run.sh PYTHON [pytest arguments]
#
# PYTHON needs heurcache and its `test` group; g++ and make must be installed. The rest is fetched
# or built into .cache/cuda: a CUDA toolkit unless one is found, NVRTC, PyCUDA and the emulator.
# With pytest arguments, only the tests that they select run, on the emulator. With
# `--script FILE ...` in their place, that Python script does.
set -euo pipefail
python=$(command -v "$1")
shift
root=$(cd "$(dirname "$0")/../.." && pwd)
here=$root/tests/cuda
. "$here/toolkit.sh"
fetch "$cache/nvrtc" nvidia-cuda-nvrtc==13.0.88
export HEURCACHE_TEST_CUDA=1 HEURCACHE_STORE=none
pytest=("$python" -m pytest -q -p no:cacheprovider)
side_by_side=(-n auto --maxprocesses 4 --dist worksteal)

# The real compilers need neither PyCUDA nor the emulator, so they work while those are built.
if [ $# = 0 ]; then
  PYTHONPATH=$cache/nvrtc${PYTHONPATH:+:$PYTHONPATH} \
    "${pytest[@]}" "${side_by_side[@]}" "$here/compiled" >"$cache/compiled.log" 2>&1 &
  compiling=$!
  trap 'kill "$compiling" 2>/dev/null || true' EXIT
fi

# Code outside a site-packages folder would count as a user's own, and enter algorithms' versions.
pycuda=$cache/pycuda-$pycuda_version-$python_tag/site-packages
if [ ! -d "$pycuda" ]; then
  echo "Building PyCUDA $pycuda_version, which takes a minute or two"
  "$here/build_pycuda.sh" "$python" "$pycuda_version" "$pycuda"
fi
export EMULATOR_BUILD=$cache/emulator
make -s -C "$here/emulator" BUILD="$EMULATOR_BUILD" PYCUDA="$pycuda"

[ $# = 0 ] && set -- "${side_by_side[@]}" "$here/device" "$here/emulated"
command=("${pytest[@]}" --capture=sys "$@")
[ "$1" = --script ] && command=("$python" "${@:2}")
status=0
PATH=$EMULATOR_BUILD/bin:$(dirname "$python"):$PATH \
  LD_LIBRARY_PATH=$EMULATOR_BUILD${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
  PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$pycuda XDG_CACHE_HOME=$EMULATOR_BUILD/cache \
  "${command[@]}" || status=$?

if [ -n "${compiling:-}" ]; then
  wait "$compiling" || status=$?
  trap - EXIT
  cat "$cache/compiled.log"
fi
exit "$status"
