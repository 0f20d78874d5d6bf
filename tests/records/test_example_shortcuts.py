import numpy as np

from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.records import example as wire
from tests.records import oracle


def field_by_field(record):
    maps = (value for number, value in wire.iter_fields(memoryview(record)) if number == 1)
    return dict(
        wire.split_entry(entry) for inner in maps for number, entry in wire.iter_fields(inner) if number == 1
    )


def outcome(split, record):
    try:
        return {key: bytes(value) for key, value in split(record).items()}
    except DataError:
        return None


def test_the_shortcut_for_usual_entries_changes_no_verdict():
    chance, refused = np.random.default_rng(0), 0
    features = {"a": [b"x"], "é" * 70: np.arange(3), "long": [bytes(200)], "": [], "z": np.float32([1])}
    record = oracle.example(**features)
    assert outcome(wire.split_example, record).keys() == features.keys()
    for position in range(len(record)):
        for octet in (0, 0x0A, 0x12, 0x80, record[position] ^ 1, int(chance.integers(256))):
            damaged = record[:position] + bytes([octet]) + record[position + 1 :]
            expected = outcome(field_by_field, damaged)
            assert outcome(wire.split_example, damaged) == expected
            refused += expected is None
    assert refused > 100


def test_values_with_lengths_of_every_width():
    values = [b"\x80" * length for length in (0, 1, 127, 128, 16_383, 16_384, 2**21 - 1, 2**21, 1)]
    assert wire.decode_bytes(wire.split_example(oracle.example(key=values))["key"]) == values
