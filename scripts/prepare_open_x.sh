#!/bin/sh
# Converts Open X-Embodiment for training, streaming it from the bucket. Run it again to resume.
set -eu

usage="Usage: [MIX=octo|openvla|FILE] [PYTHON=python3] $0 TARGET_DIR [flags of rlds-mod mix]"
case "${1-}" in
  -h | --help)
    echo "$usage"
    exit 0
    ;;
  "" | -*)
    echo "$usage" >&2
    exit 2
    ;;
esac

target_dir=$1
shift
exec "${PYTHON:-python3}" -m rlds_dataset_mod mix "${MIX:-octo}" --target_dir="$target_dir" "$@"
