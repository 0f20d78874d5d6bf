#!/usr/bin/env bash
# Installs the real lerobot, which the tests and the export benchmark compare with: 0.6.1 for datasets of
# version 3.0 and 0.3.3 for 2.1. It takes 2.2 GB in $LEROBOT_ENV, by default .venv-lerobot.
set -euo pipefail
folder=$(realpath -m "${LEROBOT_ENV:-$(dirname "$0")/../.venv-lerobot}")

# PyTorch comes from conda-forge, whose build has no CUDA and brings the FFmpeg that torchcodec needs.
base=(python=3.12 'pytorch=2.10.*=cpu_generic*' 'torchvision=0.25.*=cpu*' 'torchcodec=0.10.*=cpu*' 'numpy<2.3' pip)
new=('lerobot[dataset]==0.6.1' av==15.1.0 datasets==4.8.5 pyarrow==27.0.0 pandas==2.3.3)
old=(lerobot==0.3.3 datasets==3.6.0 huggingface-hub==0.35.3 draccus==0.10.0 dill==0.3.8 multiprocess==0.70.16
    fsspec==2025.3.0 deepdiff==9.3.0 orderly-set==5.5.0 imageio==2.39.0 pyyaml-include==1.4.1
    pyserial==3.5)

# Written last, so that an interrupted install or one of other versions is made again.
stamp=$folder/installed.txt
wanted="${base[*]} ${new[*]} ${old[*]}"
if [ -f "$stamp" ] && [ "$(cat "$stamp")" = "$wanted" ]; then
    exit
fi

rm -rf "$stamp" "$folder/v3.0" "$folder/v2.1"
micromamba create --quiet --yes --prefix "$folder/v3.0" --override-channels --channel conda-forge "${base[@]}"
"$folder/v3.0/bin/python" -m pip install --quiet --no-compile "${new[@]}"
# The older release shares PyTorch with the newer one.
"$folder/v3.0/bin/python" -m venv --system-site-packages "$folder/v2.1"
"$folder/v2.1/bin/python" -m pip install --quiet --no-compile --no-deps "${old[@]}"
echo "$wanted" >"$stamp"
