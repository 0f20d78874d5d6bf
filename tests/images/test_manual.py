import re
import shlex

from rlds_dataset_mod.cli.main import main
from tests.support import REPOSITORY


def test_the_examples_of_the_page_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--data_dir=demo_data"]) == 0
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs" / "images.md").read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        _, *words = shlex.split(block.replace("\\\n", ""))
        assert main([*words, "--n_workers=1", "--max_episodes=2"]) == 0, block
