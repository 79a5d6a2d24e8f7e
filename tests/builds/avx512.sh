#!/usr/bin/env bash
# Runs the Python tests of the kernels on the 512-bit build, made from narrower instructions.
# Usage: avx512.sh PYTHON [--force]
#
# PYTHON needs the build and test dependencies, and heurcache. If that has the real 512-bit kernels,
# the ordinary tests run them, and this does nothing without --force.
set -euo pipefail
python=$1
cd "$(dirname "$0")/../.."
sets() { "$python" -c 'from heurcache import _cpu; print(*_cpu.instruction_sets())'; }
if [[ ${2:-} != --force && $(sets) == *avx512* ]]; then
  echo "This processor has AVX-512, so make test runs the real 512-bit kernels."
  exit 0
fi

target=$PWD/build/avx512/site
PATH=$(dirname "$python"):$PATH "$python" -m pip install --quiet --no-build-isolation --no-deps \
  --upgrade --target "$target" -C build-dir=build/avx512 -C cmake.build-type=None \
  -C cmake.define.HEURCACHE_ISAS=avx512 -C cmake.define.HEURCACHE_EMULATE_AVX512=ON .

export PYTHONPATH=$target
[ "$(sets)" = avx512 ] || { echo "$0: Python did not import the emulated build" >&2; exit 1; }
"$python" -m pytest -q -n 2 tests/kernels tests/ops/test_float_kernels.py tests/conformance
