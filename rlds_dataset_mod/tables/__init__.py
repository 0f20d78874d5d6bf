"""Text files and tables that people type or save, and the tables that commands write for them."""

from rlds_dataset_mod.tables.reading import Table, heading, read_table
from rlds_dataset_mod.tables.rows import Row
from rlds_dataset_mod.tables.text import decode_text, read_text
from rlds_dataset_mod.tables.writing import check_table_name, write_table

__all__ = [
    "Row",
    "Table",
    "check_table_name",
    "decode_text",
    "heading",
    "read_table",
    "read_text",
    "write_table",
]
