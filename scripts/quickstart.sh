#!/usr/bin/env bash
# Installs into .venv, writes a sample dataset under quickstart/, converts it and shows the result.
set -euo pipefail
cd "$(dirname "$0")/.."

[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
.venv/bin/pip install --quiet --editable .

run() {
    printf '\n$ rlds-mod %s\n' "$*"
    .venv/bin/rlds-mod "$@"
}

run demo --data_dir=quickstart/data
run modify --dataset=demo --data_dir=quickstart/data --target_dir=quickstart/out \
    --mods=resize_and_jpeg_encode,flip_wrist_image_channels,filter_success --preview=quickstart/preview.png
run inspect quickstart/out/demo

printf '\nOpen quickstart/preview.png to see before and after. To go on: source .venv/bin/activate\n'
