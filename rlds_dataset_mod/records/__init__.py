"""TFRecord files and the Examples in them. Knows nothing of TFDS."""

from rlds_dataset_mod.records.loaders import (
    example_loader,
    multi_tfrecord_loader,
    sequence_loader,
    tfrecord_iterator,
    tfrecord_loader,
)
from rlds_dataset_mod.records.writer import TFRecordWriter

__all__ = [
    "TFRecordWriter",
    "example_loader",
    "multi_tfrecord_loader",
    "sequence_loader",
    "tfrecord_iterator",
    "tfrecord_loader",
]
