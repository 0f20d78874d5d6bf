from collections import Counter

from rlds_dataset_mod.formats.options import FormatOptions
from rlds_dataset_mod.formats.registry import open_source
from rlds_dataset_mod.formats.stored_sizes import with_stored_sizes
from rlds_dataset_mod.formats.tfds.shards import TfdsShard
from tests.support import F, photo, write_dataset


def test_no_record_is_read_twice_to_learn_the_sizes(tmp_path, monkeypatch):
    features = {"image": F.Image(shape=(8, 12, 3))}
    folder = write_dataset(tmp_path, features, {"train": [{"image": photo(8, 12)}] * 4}, shards=2)
    declared = folder / "features.json"
    declared.write_text(declared.read_text().replace('"12"', '"16"'))
    source = open_source(folder, None, FormatOptions())
    reads, read = Counter(), TfdsShard.read

    def counted(shard, start, stop):
        reads[shard.first_index + start] += 1
        return read(shard, start, stop)

    monkeypatch.setattr(TfdsShard, "read", counted)
    for _ in ("for the mods", "for a sink"):
        warnings = []
        schema = with_stored_sizes(source, source.splits["train"], warnings.append)
        assert schema.leaves["image"].shape == (8, 12, 3) and "declared 8x16" in warnings[0]
    assert reads == dict.fromkeys(range(4), 1)
