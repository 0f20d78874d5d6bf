"""Decode, resize and encode pictures. Knows nothing of records."""
