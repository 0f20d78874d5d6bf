"""Flags, messages and exit status."""
