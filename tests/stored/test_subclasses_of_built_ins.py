"""A subclass with its own `__init__` is identified by the attributes that the built-in mod gives it."""

import sys

import pytest

from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS
from rlds_dataset_mod.mods.builtin import relabel
from rlds_dataset_mod.mods.first_release import fingerprint_in_first_release
from rlds_dataset_mod.storage.local import LocalLocation

# Each mod's arguments, and the hash that release 0.1.0 computed.
RELEASED = {
    "resize_and_jpeg_encode": ((16,), "527499122e6ad90b"),
    "filter_success": ((), "a8cbf7a7f33dbce7"),
    "flip_image_channels": ((), "a06502e102f7d79b"),
    "flip_wrist_image_channels": ((), "4db23d61a831794e"),
    "flip_images": ((), "af9b4b7e5be20813"),
    "crop_images": (((0, 0, 4, 4),), "5e5da7860675e90f"),
    "filter_episodes": (("id", 1), "63aadc0fd2034601"),
    "filter_length": ((1,), "2d4615a6828350a5"),
    "sample_episodes": ((2,), "11a722c89d7ee3d2"),
    "add_episode_id": ((), "3ac38c374a9e55cb"),
    "drop_idle_steps": ((), "e936c1b101b627ab"),
    "trim_steps": ((1,), "2d0a56dd9affdff5"),
    "subsample_steps": ((2,), "3f603ab0e7409337"),
    "drop_features": (("id",), "cedc659e41200297"),
    "rename_feature": (("a", "b"), "57f4cef2bbd49a5a"),
    "compress_tensors": ((), "74c606d3667a0da4"),
    "relabel_language": (("labels.csv",), "a5f54b90e6795ac8"),
}


def subclass(base, arguments):
    class Own(base):
        def __init__(self):
            super().__init__(*arguments)

    return Own()


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the hash covers bytecode")
@pytest.mark.parametrize("name", RELEASED)
def test_it_is_still_the_mod_that_the_first_release_stored(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(relabel, "locate", LocalLocation)  # Keeps this run's folder out of the hash.
    (tmp_path / "labels.csv").write_text("old,new\npick up 1,lift\n")
    arguments, stored = RELEASED[name]
    assert fingerprint_in_first_release(subclass(TFDS_MOD_FUNCTIONS[name], arguments)) == stored
