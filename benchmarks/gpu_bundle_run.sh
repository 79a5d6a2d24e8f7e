#!/usr/bin/env bash
# Runs benchmarks/gpu.py from the bundle's wheels, with no network and no change to the machine.
# Usage: [PYTHON=python3.12] run [--output gpu.json] [section ...]
#
# PYTHON should have a CUDA build of PyTorch, pytest, hypothesis, SciPy and ml_dtypes.
set -euo pipefail
bundle=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

tag=$("$python" -c 'import sys; print("cp%d%d" % sys.version_info[:2])')
if ! compgen -G "$bundle/wheels/heurcache-*-$tag-*.whl" >/dev/null; then
  echo "$python is $tag, but the bundle has $(basename "$bundle"/wheels/heurcache-*); set PYTHON" >&2
  exit 1
fi

has_numpy() { "$python" -c 'import numpy; assert int(numpy.__version__.split(".")[0]) >= 2' 2>/dev/null; }
for wheel in "$bundle"/wheels/*.whl; do
  # The machine's other packages were installed for its own NumPy.
  if [[ $(basename "$wheel") = numpy-* ]] && has_numpy; then continue; fi
  "$python" -m zipfile --extract "$wheel" "$scratch/site-packages"
done

PYTHONPATH=$scratch/site-packages${PYTHONPATH:+:$PYTHONPATH} XDG_CACHE_HOME=$scratch/cache \
  PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin "$python" "$bundle/benchmarks/gpu.py" "$@"
