"""Work of release 0.2.0 on features that it treated wrongly is never continued with the corrected method."""

from pathlib import Path

import numpy as np
import pytest

from rlds_dataset_mod import RldsModError, modify_dataset, write_dataset
from rlds_dataset_mod.pipeline.opening import open_pipeline
from tests.support import edit_json, read_json

LEROBOT = Path(__file__).parent / "format_2_lerobot/finished/robot"
LABELS, REWARD, DONE = "steps/observation/semantic", "steps/next/reward", "steps/done"


def episodes():
    step = {
        "observation": {"semantic": np.zeros((64, 64, 3), np.uint8), "image": np.ones((64, 64, 3), np.uint8)},
        "action": np.zeros(3, np.float32),
        "next": {"reward": 1.0},
        "done": False,
    }
    return [{"steps": [step] * 2}] * 2


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_dataset(episodes(), tmp_path_factory.mktemp("source"), "robot", n_workers=1).path


def corrected(folder):
    return read_json(Path(folder) / "provenance.json")["job"].get("corrected")


@pytest.mark.parametrize(
    ("mods", "keys"),
    [
        ("resize_and_jpeg_encode(size=16)", [LABELS]),
        ("resize_and_jpeg_encode(size=16, keys='image')", None),
        ("resize_and_jpeg_encode(size=16, roles={'semantic': 'mask'})", None),
        ("encode_images", [LABELS]),
        ("encode_images('png'), flip_images, crop_images((0, 0, 8, 8))", None),
        (
            "encode_images('png', roles={'image': 'depth'}), resize_and_jpeg_encode(size=16, keys='image')",
            ["steps/observation/image"],
        ),
        ("subsample_steps(2)", None),
        ("subsample_steps(2, carry=True)", [DONE, REWARD]),
    ],
)
def test_only_a_job_that_acts_differently_has_a_new_identity(source, modify, mods, keys):
    assert corrected(modify(source, mods)) == keys


def test_a_lerobot_name_matched_nothing():
    assert "corrected" not in open_pipeline(LEROBOT, mods="drop_features('state')").identity
    by_alias = open_pipeline(LEROBOT, mods="drop_features('observation.state')")
    assert by_alias.identity["corrected"] == ["steps/observation/state"]


def test_unfinished_work_is_refused_and_finished_work_stays_done(source, tmp_path):
    def run(**options):
        return modify_dataset(source, None, tmp_path, "encode_images", n_workers=1, **options)

    def as_in_second_release(file):
        edit_json(file, lambda stored: stored["job"].pop("corrected"))

    assert run(num_jobs=2, job_index=0).status == "waiting"
    as_in_second_release(tmp_path / "robot/.1.0.0.incomplete/job.json")
    with pytest.raises(RldsModError, match=f"earlier release, which treated {LABELS} differently"):
        run()
    folder = Path(run(overwrite=True).path)
    as_in_second_release(folder / "provenance.json")
    again = run()
    assert again.status == "already_done" and "Add --overwrite" in again.warnings[0]
    assert run(overwrite=True).status == "converted" and corrected(folder) == [LABELS]
