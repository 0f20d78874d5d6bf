"""A LeRobot dataset is written to out/robot, and an RLDS one to out/robot/1.0.0."""

import re
from pathlib import Path

import pytest

from rlds_dataset_mod import RldsModError, convert_dataset
from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.storage import locate
from tests.storage.buckets import open_bucket

pytest.importorskip("pyarrow")


def write(robot, target_dir, to, **options):
    options = {"n_workers": 1, "splits": "train[:1]", **options}
    if to != "rlds":
        options |= {"fps": 5, "video": "none"}
    return convert_dataset(robot, target_dir=target_dir, to=to, **options)


@pytest.fixture(scope="module")
def made(robot, tmp_path_factory):
    """The files of each format, by their paths under a target_dir."""

    def files(to):
        folder = tmp_path_factory.mktemp(to)
        write(robot, folder, to)
        return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    return {to: files(to) for to in ("rlds", "lerobot")}


@pytest.fixture(params=["disk", "gs"])
def out(request, tmp_path, monkeypatch):
    if request.param == "disk":
        yield locate(tmp_path / "out")
    else:
        with open_bucket(request.param, monkeypatch) as bucket:
            yield bucket / "out"


def put(out, files):
    for name, content in files.items():
        (out / name).write_bytes(content)


def contents(out):
    return {name: (out / name).read_bytes() for name in out.files_below()}


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("lerobot", "rlds", "lies inside the dataset {out}/robot,"),
        ("rlds", "lerobot", ": {out}/robot/1.0.0."),
    ],
)
def test_neither_format_is_written_across_the_other(robot, made, out, first, second, message):
    put(out, made[first])
    with pytest.raises(RldsModError, match=re.escape(message.format(out=out))):
        write(robot, out, second, overwrite=True)
    assert contents(out) == made[first]


def test_a_nest_that_exists_is_finished_work_and_is_never_overwritten(robot, made, out):
    put(out, nest := made["lerobot"] | made["rlds"])
    for to, message in (("lerobot", r"holds another dataset.*robot/1\.0\.0"), ("rlds", "lies inside")):
        assert write(robot, out, to).status == "already_done"
        with pytest.raises(RldsModError, match=message):
            write(robot, out, to, splits="val", overwrite=True)
    assert contents(out) == nest


def test_the_inner_dataset_of_a_nest_does_not_hide_a_cut_export(made, tmp_path):
    put(locate(tmp_path), made["lerobot"] | made["rlds"])
    next(tmp_path.glob("robot/data/*/*.parquet")).write_bytes(b"PAR1")
    statuses = [main(["verify", f"{tmp_path}/{name}", "--n_workers=1"]) for name in ("robot", "robot:1.0.0")]
    assert statuses == [1, 0]


@pytest.mark.parametrize("inner", [".1.0.0.incomplete/job.json", "videos/old/meta/info.json"])
def test_unfinished_and_deep_datasets_count(robot, made, tmp_path, inner):
    put(locate(tmp_path), made["lerobot"] | {f"robot/{inner}": b"{}"})
    with pytest.raises(RldsModError, match="holds another dataset"):
        write(robot, tmp_path, "lerobot", splits="val", overwrite=True)


def test_a_link_does_not_hide_the_dataset_around_a_target(robot, made, tmp_path):
    put(locate(tmp_path), made["rlds"] | {"robot/1.0.0/more/note": b""})
    (tmp_path / "link").symlink_to(tmp_path / "robot/1.0.0/more")
    with pytest.raises(RldsModError, match="lies inside"):
        write(robot, tmp_path / "link", "lerobot")


def test_what_overwrite_would_not_remove_is_no_nest(robot, robot_copy, made, tmp_path):
    put(locate(tmp_path), made["lerobot"] | {"dataset_info.json": b"{}"})  # Another tool's.
    (tmp_path / "robot" / "source").symlink_to(robot_copy)
    assert write(robot, tmp_path, "lerobot", splits="val", overwrite=True).splits == {"val": 3}
    assert Path(robot_copy, "dataset_info.json").exists()
