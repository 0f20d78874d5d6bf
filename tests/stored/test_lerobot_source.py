"""Release 0.2.0 exported format_3_lerobot/export, and then resized it into RLDS, whole and in part."""

import shutil
from pathlib import Path

import pytest

from rlds_dataset_mod import convert_dataset
from tests.support import folder_bytes, read_examples

pytest.importorskip("pyarrow")

SAMPLE = Path(__file__).parent / "format_3_lerobot"
OPTIONS = {"mods": "resize_and_jpeg_encode(size=16,keys='image')", "n_workers": 1}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "stored")


@pytest.mark.parametrize(("state", "message"), [("finished", "Already done"), ("unfinished", "Resuming: 2")])
def test_a_job_that_passed_frames_through_jpeg_ends_that_way(stored, capsys, state, message):
    output = convert_dataset(stored / "export/robot", stored / state, **OPTIONS).path
    assert message in capsys.readouterr().out
    expected = folder_bytes(SAMPLE / "finished/robot/1.0.0", "*.tfrecord-*")
    assert expected and folder_bytes(output, "*.tfrecord-*") == expected


def test_side_tables_without_checks_hold_only_while_the_data_files_are_unchanged(stored):
    export = stored / "export/robot"
    examples = read_examples(convert_dataset(export, stored / "whole", n_workers=1).path)
    assert [example["number"].int64_list.value[0] for example in examples] == [0, 1, 2, 3]
    file = export / "data/chunk-000/episode_000001.parquet"
    file.write_bytes(file.read_bytes().replace(b"parquet-cpp-arrow", b"parquet-cpp-other"))
    summary = convert_dataset(export, stored / "changed", n_workers=1)
    assert any("so number are left out" in warning for warning in summary.warnings)
    assert "number" not in read_examples(summary.path)[0]
