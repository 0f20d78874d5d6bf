"""The built-in mods, with one file for each subject."""
