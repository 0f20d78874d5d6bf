import re
import tempfile

import av
import pytest

from rlds_dataset_mod import RldsModError
from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.storage import locate
from rlds_dataset_mod.storage.temporary import temporary_file

pytestmark = pytest.mark.skipif(not locate("/dev/full").stat(), reason="needs a device that is always full")


@pytest.fixture
def full(tmp_path):
    (tmp_path / "full").symlink_to("/dev/full")
    return locate(tmp_path / "full")


def test_a_librarys_error_is_laid_to_tmpdir_and_not_to_the_part_being_written(tmp_path):
    with (
        pytest.raises(RldsModError, match=f"in {re.escape(tempfile.gettempdir())}: No space.*TMPDIR"),
        temporary_file(".mp4") as scratch,
        locate(tmp_path / "part").create(),
    ):
        av.error.err_check(-28, scratch.name)


def test_a_full_target_is_not_laid_to_tmpdir(full):
    with pytest.raises(OSError, match="No space") as caught, temporary_file(), full.create() as file:
        file.write(b"1")
    assert caught.value.filename == full.url


@pytest.mark.parametrize("words", [["convert", "--to=lerobot", "--fps=5", "--target_dir=out"], ["stats"]])
def test_commands_name_a_full_tmpdir(robot_copy, tmp_path, monkeypatch, capsys, words):
    pytest.importorskip("pyarrow")
    (tmp_path / "full.mp4").symlink_to("/dev/full")
    for name in ("NamedTemporaryFile", "TemporaryFile"):
        monkeypatch.setattr(tempfile, name, lambda suffix=None: open(f"{tmp_path}/full.mp4", "r+b"))  # noqa: SIM115
    monkeypatch.chdir(tmp_path)
    assert main([*words, str(robot_copy), "--n_workers=1"]) == 1
    assert f"Cannot write a temporary file in {tempfile.gettempdir()}: No space" in capsys.readouterr().err
