"""TFRecord files and the Examples in them. Knows nothing of TFDS."""

from rlds_dataset_mod.records.loaders import multi_tfrecord_loader, tfrecord_loader
from rlds_dataset_mod.records.writer import TFRecordWriter

__all__ = ["TFRecordWriter", "multi_tfrecord_loader", "tfrecord_loader"]
