#!/usr/bin/env bash
# Writes dist/gpu-bundle/, which runs gpu.py on a machine that has a GPU but no network.
# Usage: gpu_bundle.sh PYTHON, with the version of Python that the other machine has.
set -euo pipefail
python=$(command -v "$1")
root=$(cd "$(dirname "$0")/.." && pwd)
. "$root/tests/cuda/toolkit.sh"
bundle=$root/dist/gpu-bundle
environment=$cache/bundle-$python_tag
pycuda=$cache/pycuda-$pycuda_version-$python_tag-wheel

if [ ! -d "$pycuda" ]; then
  echo "Building PyCUDA $pycuda_version with optimisation, which takes several minutes"
  "$root/tests/cuda/build_pycuda.sh" "$python" "$pycuda_version" "$pycuda" --wheel &
  building=$!
  trap 'kill "$building" 2>/dev/null || true' EXIT
fi

rm -rf "$bundle"
mkdir -p "$bundle"/{benchmarks,tests/cuda}
"$python" -m venv "$environment"
pip=("$environment/bin/python" -m pip --quiet --disable-pip-version-check)
"${pip[@]}" install 'pip>=25.1'
"${pip[@]}" install --group "$root/pyproject.toml:build"
echo "Building heurcache"
PATH=$environment/bin:$PATH "${pip[@]}" wheel --no-build-isolation --wheel-dir "$bundle/wheels" \
  --config-settings=build-dir="build/bundle-$python_tag" "$root"
if [ -n "${building:-}" ]; then
  wait "$building"
  trap - EXIT
fi
"${pip[@]}" wheel --wheel-dir "$bundle/wheels" "$pycuda"/*.whl

cd "$root"
cp benchmarks/gpu*.py benchmarks/harness.py "$bundle/benchmarks"
cp -r tests/*.py tests/conformance "$bundle/tests"
cp -r tests/cuda/{conftest.py,cuda_support,device} "$bundle/tests/cuda"
cp -r examples pyproject.toml "$bundle"
cp benchmarks/gpu_bundle_run.sh "$bundle/run"
find "$bundle" -name __pycache__ -prune -exec rm -r {} +

kib=$(du -sk "$bundle" | cut -f1)
echo "$bundle: $((kib / 1024)) MiB"
[ "$kib" -lt $((50 * 1024)) ] || { echo "That is over the limit of 50 MiB" >&2; exit 1; }
