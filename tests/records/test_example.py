import numpy as np
import pytest
from google.protobuf.message import DecodeError

from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.records import example as wire
from rlds_dataset_mod.records.parser import Parser
from tests.records import oracle

pytestmark = pytest.mark.compat


def parse(*payloads):
    return oracle.plain(Parser(None, None).parse(("file", n, payload) for n, payload in enumerate(payloads)))


def test_codecs_agree_with_protobuf():
    rng = np.random.default_rng(0)
    for _ in range(150):
        features = {key: v for key, v in oracle.random_features(rng).items() if v is not None}
        record, encoded = oracle.example(**features), {}
        stored = wire.split_example(record)
        assert stored.keys() == features.keys()
        for key, values in features.items():
            if isinstance(values, list):
                assert wire.decode_bytes(stored[key]) == values
                encoded[key] = wire.encode_bytes(values)
            else:
                is_float = values.dtype == np.float32
                decoded = (wire.decode_floats if is_float else wire.decode_ints)(stored[key])
                assert oracle.plain(decoded) == oracle.plain(values)
                encoded[key] = (wire.encode_floats if is_float else wire.encode_ints)(values)
        assert oracle.parse(b"".join(wire.join_example(encoded))) == oracle.parse(record)


def test_random_examples_parse_as_protobuf_does_together_and_alone():
    rng = np.random.default_rng(1)
    records = [oracle.example(**oracle.random_features(rng)) for _ in range(400)]
    expected = list(map(oracle.parse, records))
    assert parse(*records) == expected
    assert [parse(record)[0] for record in records] == expected


def entry(feature, value_first=False):
    parts = [b"\n\x01k", b"\x12" + bytes([len(feature)]) + feature]
    return b"\n" + bytes([len(feature) + 5]) + b"".join(parts[::-1] if value_first else parts)


def features(*entries):
    return b"\n" + bytes([sum(map(len, entries))]) + b"".join(entries)


ONE, TWO, TEXT = b"\x1a\x03\n\x01\x01", b"\x1a\x03\n\x01\x02", b"\n\x03\n\x01x"


@pytest.mark.parametrize(
    "record",
    [
        pytest.param(features(entry(b"\x1a\x05\x08\x01\x08\xac\x02")), id="unpacked integers"),
        pytest.param(features(entry(b"\x12\x0a" + b"\x0d\0\0\x80\x3f" * 2)), id="unpacked floats"),
        pytest.param(features(entry(b"\x1a\x06\n\x01\x01\n\x01\x02")), id="two packed runs"),
        pytest.param(features(entry(ONE + TWO)), id="one kind twice"),
        pytest.param(features(entry(ONE + TEXT)), id="two kinds"),
        pytest.param(features(entry(TEXT), entry(ONE)), id="one key twice"),
        pytest.param(features(entry(ONE)) + features(entry(TWO)), id="merged examples"),
        pytest.param(features(entry(ONE, value_first=True)), id="value before key"),
        pytest.param(features(b"\x78\x01", entry(ONE)) + b"\x78\x01", id="unknown fields"),
        pytest.param(b"", id="empty"),
    ],
)
def test_unusual_but_valid_encodings(record):
    assert parse(record) == [oracle.parse(record)]


def test_truncated_examples_are_refused_as_protobuf_refuses_them():
    record = oracle.example(a=np.array([1, 300]), b=[b"text"], c=np.float32([1]))
    for size in range(1, len(record)):
        with pytest.raises(DecodeError):
            oracle.parse(record[:size])
        with pytest.raises(DataError, match="not a valid"):
            wire.split_example(record[:size])
        with pytest.raises(DataError, match="file: record 1: the record is not a valid"):
            parse(record, record[:size])


def test_flipped_bytes_raise_only_data_errors_and_leave_other_records_alone():
    rng, refused = np.random.default_rng(2), 0
    record = oracle.example(a=np.array([1, -300, 2**40]), b=[b"one", b"two"], c=np.float32([1, 2]))
    expected = oracle.parse(record)
    for _ in range(1500):
        damaged = bytearray(record)
        damaged[rng.integers(len(record))] = rng.integers(256)
        try:
            before, _, after = parse(record, bytes(damaged), record)
        except DataError as error:
            assert str(error).startswith("file: record 1: ")
            refused += 1
        else:
            assert before == after == expected
    assert refused > 300
