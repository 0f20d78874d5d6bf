"""Each kind of bad file gets one message that names it, and nothing is published."""

import h5py
import numpy as np
import pytest

from rlds_dataset_mod import DataError, RldsModError, convert_dataset, open_dataset
from tests.formats.hdf5.files import write_aloha, write_demos

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 5\n"


@pytest.fixture
def folder(tmp_path):
    for number in range(2):
        write_aloha(tmp_path / f"aloha/episode_{number}.hdf5", number)
    return tmp_path / "aloha"


def convert(source, out, **options):
    return convert_dataset(source, out / "out", n_workers=1, **options)


def refusal(source, out):
    with pytest.raises(RldsModError) as raised:
        convert(source, out)
    assert not list(out.glob("out/*/1.0.0"))
    return raised.value


def replace(path, name, make):
    with h5py.File(path, "a") as file:
        file.pop(name, None)
        make(file, name)


def assign(value):
    return lambda file, name: file.__setitem__(name, value)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: len(data) // 2], "is corrupt or truncated"),
        (lambda data: b"step,action\n" * 300, "is not an HDF5 file"),
        (lambda data: POINTER, "Git LFS"),
        (lambda data: b"", "is empty"),
    ],
)
def test_a_file_that_does_not_open(spoil, cause, folder, tmp_path):
    bad = folder / "episode_0.hdf5"
    bad.write_bytes(spoil(bad.read_bytes()))
    for source in (bad, folder):
        message = str(refusal(source, tmp_path))
        assert str(bad) in message and cause in message
    assert convert(folder, tmp_path, allow_missing_shards=True).splits == {"train": 1}


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("action", assign(np.zeros((3, 16), "f4")), "key steps/action: its shape is (16,)"),
        (
            "action",
            assign(np.zeros((2, 14), "f4")),
            "key steps/action: it has 2 steps where other keys have 3",
        ),
        ("action", assign(np.full((3, 14), 2**40 + 1)), "float32), which cannot hold 1099511627777"),
        (
            "observations/qpos",
            lambda file, name: None,
            "qpos: other demos have it, and this one does not",
        ),
        ("observations/images/cam_high", assign(np.zeros((3, 8, 8, 3), "u1")), "its shape is (8, 8, 3)"),
        ("action", assign(h5py.SoftLink("/action")), "leads nowhere"),
        ("observations/loop", lambda file, name: assign(file["/"])(file, name), "a link to itself"),
        ("action", lambda file, name: file.create_dataset(name, (10**12, 14), "f4"), "past the limit"),
        ("action", lambda file, name: file.create_dataset(name, (3, 10**10), "f4"), "past the limit"),
        ("action", lambda file, name: file.create_dataset(name, (10**6, 14), "f4"), "ever written"),
    ],
)
def test_an_episode_that_differs_from_the_others(name, make, cause, folder, tmp_path):
    replace(folder / "episode_1.hdf5", name, make)
    message = str(refusal(folder, tmp_path))
    assert "episode_1.hdf5" in message and cause in message
    summary = convert(folder, tmp_path, on_error="skip", allow_missing_shards=True, overwrite=True)
    assert summary.episodes_out == 1


def test_a_corrupt_chunk_names_its_demo_and_key(tmp_path):
    source = write_demos(tmp_path / "lift.hdf5")
    with h5py.File(source) as file:
        chunk = file["data/demo_1/obs/agentview_rgb"].id.get_chunk_info(0)
    with source.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(b"\xff" * chunk.size)
    error = refusal(source, tmp_path)
    assert isinstance(error, DataError) and "/data/demo_1/obs/agentview_rgb is corrupt" in str(error)


def test_an_unknown_layout_shows_the_tree(tmp_path):
    with h5py.File(tmp_path / "mine.h5", "w") as file:
        file["run/joints"] = np.zeros((4, 7), "f4")
    message = str(refusal(tmp_path / "mine.h5", tmp_path))
    assert "  run/\n    joints  (4, 7) float32" in message and "write_dataset" in message


def external_link(target):
    return assign(h5py.ExternalLink(target, "/values"))


def virtual(target, path="/values"):
    layout = h5py.VirtualLayout((3, 14), "f4")
    layout[:] = h5py.VirtualSource(target, path, (3, 14))
    return lambda file, name: file.create_virtual_dataset(name, layout)


def behind(front):
    def make(file, name):
        file["hidden"] = h5py.ExternalLink("../other.h5", "/")
        front(file, name)

    return make


def write_values(path):
    with h5py.File(path, "w") as file:
        file["values"] = np.full((3, 14), 7, "f4")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (external_link("../other.h5"), "is an external link to ../other.h5"),
        (virtual("../other.h5"), "is a virtual dataset with values in ../other.h5"),
        (behind(assign(h5py.SoftLink("/hidden/values"))), "/hidden is an external link"),
        (behind(virtual(".", "/hidden/values")), "/hidden is an external link"),
        (
            lambda f, name: f.create_dataset(name, (3, 14), "f4", external="raw.bin"),
            "external storage in raw.bin",
        ),
    ],
)
def test_nothing_outside_the_source_is_read(make, cause, folder, tmp_path):
    write_values(tmp_path / "other.h5")
    replace(folder / "episode_1.hdf5", "action", make)
    error = refusal(folder, tmp_path)
    assert "episode_1.hdf5" in str(error) and cause in str(error) and not isinstance(error, DataError)


@pytest.mark.parametrize("link", [external_link, virtual])
def test_links_inside_the_source_are_followed(link, folder, tmp_path):
    write_values(folder / "other.h5")
    replace(folder / "episode_1.hdf5", "action", link("other.h5"))
    assert (open_dataset(folder)["train"][1]["action"] == 7).all()
    (folder / "other.h5").unlink()
    assert "other.h5, which is missing" in str(refusal(folder, tmp_path))
