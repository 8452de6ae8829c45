#!/usr/bin/env bash
# Installs what each GPU extra resolves to, and imports what a GPU worker does. It needs no GPU.
#
#     [UV=uv] [PYTHON=python3] .ci/check_gpu_extras.sh EXTRA...
set -euo pipefail
cd "$(dirname "$0")/.."

: "${1:?"name an extra, such as cuda13"}"
uv=${UV:-uv}
environment=$(mktemp -d)
trap 'rm -rf "$environment"' EXIT
"$uv" venv --quiet --python "${PYTHON:-python3}" "$environment"
python=$environment/bin/python

# CUDA's own libraries take gigabytes and are loaded on first use, so they are only resolved.
without_cuda_libraries() {
  awk '!/^nvidia-/ || /^nvidia-ml-py==/'
}

for extra in "$@"; do
  # Syncing removes whatever only the extra before this one brought.
  "$uv" pip compile --quiet --python "$python" --extra "$extra" pyproject.toml |
    without_cuda_libraries |
    "$uv" pip sync --quiet --python "$python" -
  "$python" - "$extra" <<'PYTHON'
import sys

import cupy
import dask_cuda
import dask_cuda.cli

import distrf.cli
import distrf.engines.cuda.engine
from distrf import RandomForestClassifier

print(f"{sys.argv[1]}: CuPy {cupy.__version__} and dask-cuda {dask_cuda.__version__} import")
PYTHON
done
