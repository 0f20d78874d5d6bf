#!/usr/bin/env python3
"""Packs images and their label images into TFRecord files. Try --help."""

import sys

from rlds_dataset_mod.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["pack", "segmentation", *sys.argv[1:]]))
