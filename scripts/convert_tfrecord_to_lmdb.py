#!/usr/bin/env python3
"""Exports the TFRecord shards of CelebA-HQ or downsampled ImageNet to LMDB, as NVAE reads it."""

import argparse
import sys

from rlds_dataset_mod.cli.status import exit_status
from rlds_dataset_mod.cli.to_lmdb import add_nvae_arguments, run_nvae

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_nvae_arguments(parser)
    sys.exit(exit_status(lambda: run_nvae(parser.parse_args())))
