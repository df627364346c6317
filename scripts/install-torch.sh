#!/bin/sh
# install-torch.sh PYTHON [cpu]: installs torch, without the CUDA libraries unless a GPU is present.
set -eu
python=$1 version=2.13.0

if [ "$(uname -s)" != Linux ] || { [ "${2:-}" != cpu ] && nvidia-smi -L >/dev/null 2>&1; }; then
    exec "$python" -m pip install --quiet "torch==$version"
fi
# On Linux the plain wheel brings several GB of CUDA. A configured index may carry the CPU build;
# otherwise it comes from PyTorch's own.
"$python" -m pip install --quiet "torch==$version+cpu" 2>/dev/null ||
    "$python" -m pip install --quiet "torch==$version+cpu" --extra-index-url https://download.pytorch.org/whl/cpu
