#!/bin/sh
#SBATCH --job-name=rlds-mod
#SBATCH --array=0-15
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --requeue

# Converts one dataset as a SLURM job array. The job that finishes last publishes it.
#
#   sbatch scripts/convert_array.sbatch --dataset=kuka --data_dir=gs://gresearch/robotics \
#     --target_dir=/shared/open_x --mods=resize_and_jpeg_encode
#
# To run some indexes again, state the size of the whole array:
#
#   NUM_JOBS=16 sbatch --array=3,7 scripts/convert_array.sbatch SAME_FLAGS
set -eu

: "${SLURM_ARRAY_TASK_ID:?submit this script with sbatch}"

if [ -z "${NUM_JOBS-}" ]; then
  NUM_JOBS=$SLURM_ARRAY_TASK_COUNT
  if [ "$SLURM_ARRAY_TASK_MAX" -ne $((NUM_JOBS - 1)) ]; then
    echo "Error: these indexes are not a whole array from 0. Set NUM_JOBS to the size of the whole array." >&2
    exit 2
  fi
fi

# exec lets SLURM's SIGTERM reach the conversion, which then stops cleanly.
exec "${PYTHON:-python3}" -m rlds_dataset_mod modify \
  --n_workers="${SLURM_CPUS_PER_TASK:-1}" --num_jobs="$NUM_JOBS" --job_index="$SLURM_ARRAY_TASK_ID" "$@"
