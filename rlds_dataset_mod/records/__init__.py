"""TFRecord files and the Examples in them. Knows nothing of TFDS."""
