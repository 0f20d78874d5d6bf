"""Finds the mods that the user names, identifies them, and sends them to workers."""
