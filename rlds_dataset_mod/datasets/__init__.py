"""TFDS folders: finding them, their metadata, and their episodes as lazy columns."""
