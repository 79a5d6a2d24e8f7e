#!/usr/bin/env bash
# Builds the sdist, and from it a manylinux_2_28 wheel for each Python, into dist/. It needs
# micromamba and no Docker: conda-forge has the compiler, the old glibc and the interpreters.
#
#   tools/wheels.sh 3.11 3.15
#
# The wheels share their kernels' objects through ccache. CMAKE_ARGS reaches CMake.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD machine=$(uname -m)
glibc=2.28

# Makes .cache/$1 from the packages that follow, unless it is there.
environment() {
  [ -d ".cache/$1" ] || micromamba create -q -y -p "$root/.cache/$1" -c conda-forge "${@:2}"
}

platform=linux-${machine/x86_64/64}
environment toolchain "gxx_$platform=13" "sysroot_$platform=$glibc" ccache
export PATH=$root/.cache/toolchain/bin:$PATH CXX=$machine-conda-linux-gnu-g++
export CMAKE_CXX_COMPILER_LAUNCHER=ccache
# This compiler's C++ library is newer than the oldest systems'. It is linked in, so the wheels need
# not look for it in the compiler's folder.
export LDFLAGS="-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL"
sed -i 's|-rpath [^ }]*||' .cache/toolchain/lib/gcc/*/*/specs

rm -rf dist
for version in "$@"; do
  environment "python$version" "python=$version" pip
  (
    PATH=$root/.cache/python$version/bin:$PATH
    python -m pip install --quiet --root-user-action=ignore --group build --group wheel
    [ -d dist ] || python -m build --quiet --sdist --no-isolation
    rm -rf build/wheel && mkdir -p build/wheel
    tar -xzf dist/*.tar.gz -C build/wheel --strip-components=1
    python -m build --quiet --wheel --no-isolation -C build-dir=build build/wheel
    auditwheel repair --strip --only-plat --plat "manylinux_${glibc/./_}_$machine" \
      --wheel-dir dist build/wheel/dist/*.whl
  )
done
