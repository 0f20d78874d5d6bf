"""Tables that people type or save: CSV and its relatives."""
