#!/usr/bin/env python3
"""Packs the frames of a motion magnification dataset into one TFRecord file. Try --help."""

import sys

from rlds_dataset_mod.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["pack", "3frames", *sys.argv[1:]]))
