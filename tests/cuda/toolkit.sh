# Finds a CUDA toolkit, or fetches one, and sets CUDA_HOME. Source it with $python and $root set.
cache=$root/.cache/cuda
pycuda_version=2026.1
toolkit=(nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-nvvm==13.0.88
  nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85 nvidia-cuda-profiler-api==13.0.85)
python_tag=$("$python" -c 'import sys; print(sys.implementation.cache_tag)')
mkdir -p "$cache"

# fetch FOLDER PACKAGE...: the folder appears only when it is whole. PYTHON itself may have no pip.
fetch() {
  local folder=$1
  shift
  [ -d "$folder" ] && return
  echo "Fetching $*"
  rm -rf "$folder.partial"
  "$python" -m venv --clear "$cache/pip"
  "$cache/pip/bin/python" -m pip --quiet --disable-pip-version-check \
    install --no-deps --target "$folder.partial" "$@"
  mv "$folder.partial" "$folder"
}

is_toolkit() {
  [ -x "$1/bin/nvcc" ] && [ -f "$1/include/cudaProfiler.h" ] &&
    "$1/bin/nvcc" --version | grep -q 'release 13\.'
}

CUDA_HOME=${CUDA_HOME:-/usr/local/cuda}
if ! is_toolkit "$CUDA_HOME"; then
  fetch "$cache/toolkit" "${toolkit[@]}"
  CUDA_HOME=$cache/toolkit/nvidia/cu13
fi
export CUDA_HOME
