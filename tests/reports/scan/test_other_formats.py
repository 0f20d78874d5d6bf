import json

import numpy as np
import pytest

from rlds_dataset_mod.cli.main import main
from tests.support import photo

h5py = pytest.importorskip("h5py")


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """In ALOHA's layout: a sound episode, a camera that freezes, a blank one, and a copy of the first."""
    folder = tmp_path_factory.mktemp("aloha")
    for number, seed in enumerate((0, 1, 2, 0)):
        positions = np.random.default_rng(seed).normal(0, 0.02, (24, 6)).cumsum(axis=0)
        frames = np.stack([photo(64, 168, seed)[:, 3 * t : 3 * t + 96] for t in range(24)])
        if number == 1:
            frames[4:] = frames[4]
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            file["action"] = file["observations/qpos"] = positions
            file["observations/images/top"] = frames * (number != 2)
    return folder


@pytest.mark.parametrize("video", [None, "h264", "av1"])
def test_faults_are_found_in_hdf5_and_through_lerobots_videos(recordings, tmp_path, video):
    folder, out = recordings, tmp_path / "episodes.jsonl"
    if video:
        flags = ["--to=lerobot", "--fps=30", f"--video={video}", "--instruction=go", "--n_workers=1"]
        assert main(["convert", str(folder), f"--target_dir={tmp_path / 'lerobot'}", *flags]) == 0
        folder = next((tmp_path / "lerobot").rglob("meta")).parent
    assert main(["scan", str(folder), f"--out={out}", "--n_workers=1"]) == 0
    assert [
        json.loads(line)["findings"].partition(" at step")[0] for line in out.read_text().splitlines()
    ] == [
        "",
        "frozen_camera in observation/images/top",
        "blank_camera in observation/images/top",
        "duplicate: it equals train episode 0",
    ]
