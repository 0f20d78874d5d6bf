"""Writes LeRobot datasets.

`sink` plans an `Export` from the `key_map`, the `declarations` and, for a LeRobot source, its `original`. A
task turns each episode into rows and videos (`encoding`), and leaves them as `parts`. `assembly` numbers the
episodes and makes the dataset's files of those parts.
"""
