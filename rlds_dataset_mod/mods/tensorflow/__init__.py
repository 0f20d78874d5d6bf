"""The bridge to tf.data, for mods that bring their own mod_dataset."""
