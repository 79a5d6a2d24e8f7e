#!/usr/bin/env bash
# Builds for a free-threaded Python and runs the thread tests there. Usage: free_threaded.sh PYTHON
set -euo pipefail
cd "$(dirname "$0")/../.."
venv=$PWD/build/free-threaded/venv
"$1" -m venv "$venv"
export PATH=$venv/bin:$PATH
python -m pip install --quiet --group build pytest pytest-xdist hypothesis ml_dtypes \
  --only-binary=:all: scipy pandas joblib cloudpickle
# The instruction sets do not differ in their use of threads, so one is enough.
python -m pip install --quiet --no-build-isolation -C build-dir=build/free-threaded \
  -C cmake.define.HEURCACHE_ISAS=baseline .

# An extension that does not declare support turns the GIL back on.
python -c 'import sys, heurcache as hc; hc.matmul([[1.0]], [[2.0]]); assert not sys._is_gil_enabled()'
python -m pytest -q -n 2 -k 'not dask' tests/core tests/engine tests/conformance \
  tests/store/test_fingerprints.py
PYTHONPATH=tests python -m stress --short threads
