import re
import tempfile

import av
import pytest

from rlds_dataset_mod import RldsModError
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
