#!/usr/bin/env bash
# Installs the wheel in dist/, and then a git URL, into clean environments, and uses each from
# another folder. Usage: installed.sh PYTHON
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export XDG_CACHE_HOME=$scratch/cache

wheel=$(echo "$root"/dist/*.whl)
size=$(wc -c <"$wheel")
echo "$(basename "$wheel"): $size bytes"
[ "$size" -lt 10000000 ]

"$1" -m venv from-wheel
CXX=false from-wheel/bin/python -m pip install --quiet --only-binary=:all: "$wheel"
from-wheel/bin/heurcache demo

"$1" -m venv from-git
from-git/bin/python -m pip install --quiet -C cmake.define.HEURCACHE_ISAS=baseline "git+file://$root"
from-git/bin/python -c 'import heurcache as hc; assert hc.matmul([[2.0]], [[3.0]]).item() == 6'
