#!/usr/bin/env bash
# Installs each wheel that tools/wheels.sh made, and then a git URL, into clean environments, and
# uses each from another folder. Usage: installed.sh PYTHON VERSION...
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export XDG_CACHE_HOME=$scratch/cache

for version in "${@:2}"; do
  tag=cp${version/./}
  wheel=$(echo "$root"/dist/*-"$tag-$tag"-*manylinux_2_28*.whl)
  size=$(wc -c <"$wheel")
  echo "$(basename "$wheel"): $size bytes"
  [ "$size" -lt 10000000 ]
  "$root/.cache/python$version/bin/python" -m venv "$version"
  CXX=false "$version/bin/python" -m pip install --quiet --only-binary=:all: "$wheel"
  "$version/bin/heurcache" demo
done

"$1" -m venv from-git
from-git/bin/python -m pip install --quiet -C cmake.define.HEURCACHE_ISAS=baseline \
  -C cmake.build-type=None "git+file://$root"
from-git/bin/python -c 'import heurcache as hc; assert hc.matmul([[2.0]], [[3.0]]).item() == 6'
