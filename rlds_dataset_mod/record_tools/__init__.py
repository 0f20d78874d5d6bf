"""Folders to TFRecord, and TFRecord to indexes and LMDB."""
