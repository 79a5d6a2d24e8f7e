#!/usr/bin/env bash
# Installs PyCUDA into a folder, on a machine that has a CUDA toolkit but no driver.
# Usage: CUDA_HOME=... build_pycuda.sh PYTHON VERSION FOLDER [--wheel]
# With --wheel, the folder gets an optimised wheel instead, which takes longer to build.
#
# A plain `pip install pycuda` wants cuRAND and a libcuda to link with. An empty library with the
# right soname is enough for the linker; the real one, or the emulator, is found at run time.
set -euo pipefail
python=$1 version=$2 folder=$3
wheel=${4:-} level=-O0
[ -n "$wheel" ] && level=-O2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$python" -m venv "$work/venv"
pip=("$work/venv/bin/python" -m pip --quiet --disable-pip-version-check)
"${pip[@]}" install setuptools wheel numpy
"${pip[@]}" download --no-deps --no-build-isolation --no-binary pycuda -d "$work" "pycuda==$version"
tar -xf "$work/pycuda-$version.tar.gz" -C "$work"
# Boost.Python's thirty files compile several times faster as one.
boost=$work/pycuda-$version/bpl-subset/bpl_subset/libs/python/src
find "$boost" -name '*.cpp' -exec mv {} {}.part \; -printf '#include "%P.part"\n' |
  LC_ALL=C sort >"$work/all.cpp"
mv "$work/all.cpp" "$boost"
gcc -shared -x c /dev/null -Wl,-soname,libcuda.so.1 -o "$work/libcuda.so"
cat > "$work/pycuda-$version/siteconf.py" <<END
CUDA_ROOT = "$CUDA_HOME"
CUDA_ENABLE_CURAND = False
CUDADRV_LIB_DIR = ["$work"]
CXXFLAGS = ["$level", "-g0", "-w"]
LDFLAGS = ["-s", "-L$work", "-Wl,--no-as-needed", "-lcuda"]
END

# The folder appears only when it is whole, so an interrupted build is never taken for a cached one.
rm -rf "$folder.partial"
alone=(--no-deps --no-build-isolation "$work/pycuda-$version")
if [ -n "$wheel" ]; then
  "${pip[@]}" wheel --wheel-dir "$folder.partial" "${alone[@]}"
else
  "${pip[@]}" install --target "$folder.partial" "${alone[@]}"
  "${pip[@]}" install --target "$folder.partial" pytools mako
fi
mv "$folder.partial" "$folder"
