#!/usr/bin/env bash
# Runs the Python tests of the extensions under AddressSanitizer and UBSan. Usage: sanitized.sh PYTHON
#
# PYTHON needs the build and test dependencies.
set -euo pipefail
python=$1
cd "$(dirname "$0")/../.."
source tests/native/sanitizers.sh
target=$PWD/build/sanitized/site
PATH=$(dirname "$python"):$PATH "$python" -m pip install --quiet --no-build-isolation --no-deps \
  --upgrade --target "$target" -C build-dir=build/sanitized -C cmake.build-type=None \
  -C cmake.define.HEURCACHE_ISAS="$sanitized_isa" -C cmake.define.HEURCACHE_CHECKS=ON \
  -C cmake.define.CMAKE_CXX_FLAGS="$sanitized_flags" .

# Python's own allocator would hide overruns, and the interpreter never frees all that it has.
LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc PYTHONPATH=$target \
  "$python" -m pytest -q -n 2 --capture=sys -k 'not foreign' tests/core tests/engine/test_constraints.py \
  tests/conformance
