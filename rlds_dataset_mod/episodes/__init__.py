"""An episode in memory: its schema and its lazy columns. Knows no file format."""
