import re
import shutil

import pytest

from rlds_dataset_mod import modify_dataset
from rlds_dataset_mod.cli.main import main
from tests.support import folder_bytes, read_examples, shard_paths, write_robot

NAMES = ("arm", "hand", "leg")
SUCCESSES = [0, 1, 3, 4]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for name in NAMES:
        write_robot(folder, episodes=6, steps=1, name=name)
    return folder


@pytest.fixture
def mix(sources, tmp_path, capsys):
    """Three datasets in `raw`, a mix of them, and a way to run it into `out`."""

    class Mix:
        raw, out, file = shutil.copytree(sources, tmp_path / "raw"), tmp_path / "out", tmp_path / "mix.toml"

        def write(self, mods='"filter_success"', last_entry=""):
            entries = "".join(f'[[datasets]]\ndataset = "{name}"\n' for name in NAMES)
            self.file.write_text(f'data_dir = "raw"\nmods = [{mods}]\n{entries}{last_entry}')

        def run(self, *flags):
            status = main(["mix", str(self.file), f"--target_dir={self.out}", "--n_workers=1", *flags])
            self.stdout, self.stderr = capsys.readouterr()
            return status

        def results(self):
            """The second column of the last table."""
            rows = self.stdout.rpartition("Dataset ")[2].splitlines()[1:-1]
            return [re.split(r"\s{2,}", row)[1] for row in rows]

        def ids(self, name):
            return [example["id"].int64_list.value[0] for example in read_examples(self.out / name / "1.0.0")]

        def shard(self, name, number):
            return shard_paths(self.raw / name / "1.0.0")[number]

        def corrupt(self, name):
            shard = self.shard(name, 2)
            shard.write_bytes(shard.read_bytes()[:-30] + bytes(30))
            return shard

    Mix().write()
    return Mix()


def snapshot(folder):
    return {
        path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()
    }


def test_a_mix_converts_each_dataset_once_and_leaves_the_sources(mix):
    sources = snapshot(mix.raw)
    modify_dataset("hand", mix.raw, mix.out, "filter_success", n_workers=1)
    assert mix.run() == 0
    assert mix.results() == ["converted", "already done", "converted"]
    assert [mix.ids(name) for name in NAMES] == [SUCCESSES] * 3
    outputs = snapshot(mix.out)
    assert mix.run() == 0
    assert mix.results() == ["already done"] * 3
    assert (snapshot(mix.raw), snapshot(mix.out)) == (sources, outputs)


def test_a_dry_run_gives_sizes_and_writes_nothing(mix):
    size = sum(path.stat().st_size for path in shard_paths(mix.raw / "arm" / "1.0.0"))
    assert mix.run("--dry_run") == 0
    assert re.search(rf"arm +to convert +6 +{size / 1024:.1f} KiB +filter_success", mix.stdout)
    assert not mix.out.exists()


def test_a_mistake_in_the_file_stops_everything(mix):
    mix.write(last_entry='mods = ["filter_sucess"]')
    assert mix.run() == 1
    assert not mix.out.exists()


def test_all_problems_are_reported_before_any_work_and_the_rest_is_converted(mix):
    shutil.rmtree(mix.raw / "arm")
    (missing := mix.shard("hand", 1)).unlink()
    assert mix.run() == 1
    before_work = mix.stderr.partition("episodes/s")[0]
    assert "arm: No dataset" in before_work and missing.name in before_work
    assert mix.results() == ["FAILED", "FAILED", "converted"]
    assert "Error: 2 of 3 datasets failed." in mix.stderr
    assert [path.name for path in mix.out.iterdir()] == ["leg"]


def test_a_source_that_arrives_during_the_run_is_converted(mix, tmp_path):
    (mix.raw / "arm").rename(tmp_path / "download")
    plugin = tmp_path / "plugin.py"
    plugin.write_text(
        "import contextlib, os\n"
        "from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS, FilterSuccess\n"
        "class FinishDownload(FilterSuccess):\n"
        "    def keep(self, episode):\n"
        "        with contextlib.suppress(FileNotFoundError):\n"
        f"            os.rename('{tmp_path}/download', '{mix.raw}/arm')\n"
        "        return super().keep(episode)\n"
        "TFDS_MOD_FUNCTIONS['finish_download'] = FinishDownload\n"
    )
    mix.write('"finish_download"')
    assert mix.run(f"--plugin={plugin}", "--n_workers=2", "--skip=leg") == 0
    assert "1 dataset cannot start yet" in mix.stderr
    assert mix.ids("arm") == mix.ids("hand") == SUCCESSES
    shutil.rmtree(mix.raw)
    assert mix.run(f"--plugin={plugin}", "--skip=leg") == 0


def test_the_run_goes_past_a_failure_and_resumes_it_later(mix):
    sound = mix.shard("arm", 2).read_bytes()
    shard = mix.corrupt("arm")
    assert mix.run() == 1
    assert mix.results() == ["FAILED", "converted", "converted"]
    assert shard.name in mix.stderr.partition("Error:")[2]

    shard.write_bytes(sound)
    mix.write('"flip_images"')
    assert mix.run("--only=arm", "--dry_run") == 1
    assert "unfinished work of a different job" in mix.stderr
    mix.write()
    assert mix.run() == 0
    assert re.search(r"arm +to resume", mix.stdout) and "Resuming" in mix.stdout
    assert mix.ids("arm") == SUCCESSES


def test_the_run_goes_past_an_unforeseen_error(mix, monkeypatch):
    from rlds_dataset_mod.mixes import run

    def run_job(job, *rest, real=run.run_job):
        return 1 / 0 if job.source.name.name == "hand" else real(job, *rest)

    monkeypatch.setattr(run, "run_job", run_job)
    assert mix.run() == 1
    assert mix.results() == ["converted", "FAILED", "converted"]
    assert "ZeroDivisionError" in mix.stderr


def test_skipped_episodes_are_counted_and_their_dataset_is_named(mix):
    mix.corrupt("hand")
    assert mix.run("--on_error=skip") == 0
    assert mix.results() == ["converted", "converted (1 skipped)", "converted"]
    assert "Warning: hand: skipped 1 damaged episode" in mix.stderr


def test_other_mods_need_overwrite(mix):
    assert mix.run() == 0
    mix.write(last_entry="mods = []")
    assert mix.run() == 1
    assert "--overwrite" in mix.stderr and mix.ids("leg") == SUCCESSES
    assert mix.run("--overwrite") == 0
    assert mix.results() == ["already done", "already done", "converted"]
    assert mix.ids("leg") == list(range(6))


def test_a_finished_dataset_needs_its_source_no_longer(mix):
    mix.write(last_entry='output_name = "foot"\nversion = "1.0.0"')
    assert mix.run() == 0
    outputs = snapshot(mix.out)
    shutil.rmtree(mix.raw / "leg")
    for shard in shard_paths(mix.raw / "arm" / "1.0.0"):
        shard.unlink()
    assert mix.run() == mix.run("--overwrite") == 0
    assert mix.results() == ["already done (source gone)", "already done", "already done (source gone)"]
    assert snapshot(mix.out) == outputs


@pytest.mark.parametrize(
    ("flags", "mods", "loses_shard", "cause"),
    [
        ([], '"flip_images"', False, "the mods: was filter_success, now flip_images"),
        (["--max_episodes=2"], '"filter_success"', False, "max_episodes: was 2"),
        (["--on_error=skip"], '"filter_success"', False, "lacks 1 damaged"),
        ([], '"filter_success"', True, "missing or damaged"),
    ],
)
def test_without_its_source_a_different_dataset_is_not_finished(mix, flags, mods, loses_shard, cause):
    if "--on_error=skip" in flags:
        mix.corrupt("arm")
    assert mix.run("--only=arm", *flags) == 0
    shutil.rmtree(mix.raw)
    if loses_shard:
        shard_paths(mix.out / "arm" / "1.0.0")[0].unlink()
    mix.write(mods)
    outputs = snapshot(mix.out)
    assert mix.run("--only=arm", "--overwrite") == 1
    assert cause in mix.stderr and snapshot(mix.out) == outputs


def test_without_its_source_the_metadata_the_format_and_the_rate_count_too(mix):
    assert mix.run("--only=arm", "--fps=10") == 0
    shutil.rmtree(mix.raw)
    assert mix.run("--only=arm", "--fps=10") == 0
    for flag, cause in (("--fps=20", "fps: was 10, now 20"), ("--to=lerobot", "to: was rlds, now lerobot")):
        assert mix.run("--only=arm", flag) == 1 and cause in mix.stderr
    (mix.out / "arm" / "1.0.0" / "features.json").unlink()
    assert mix.run("--only=arm", "--fps=10") == 1
    assert "it is damaged" in mix.stderr and "features.json" in mix.stderr


def test_a_job_array_gives_the_same_datasets(mix, tmp_path):
    assert mix.run(f"--target_dir={tmp_path / 'alone'}") == 0
    assert mix.run("--num_jobs=2", "--job_index=1") == 0
    assert mix.results() == ["waiting (for the other jobs)"] * 3
    assert mix.run("--num_jobs=2", "--job_index=0") == 0
    for name in NAMES:
        assert folder_bytes(mix.out / name / "1.0.0") == folder_bytes(tmp_path / "alone" / name / "1.0.0")


def test_a_config_keeps_its_folder_but_a_subfolder_is_no_config(mix):
    write_robot(mix.raw, episodes=3, steps=1, shards=1, name="head", config="left")
    shutil.copytree(mix.raw / "arm", mix.raw / "lab" / "arm")
    mix.write(last_entry='[[datasets]]\ndataset = "head/left"\n[[datasets]]\ndataset = "lab/arm"')
    assert mix.run("--only=head,lab") == 1
    assert mix.ids("head/left") == [0, 1]
    assert 'Write dataset = "arm"' in mix.stderr


@pytest.mark.parametrize("flag", ["--only=", "--data_dir=", "--target_dir=", "--skip=arm,hand,leg"])
def test_an_empty_shell_variable_starts_nothing(mix, flag):
    assert mix.run(flag) == 1
    assert flag.partition("=")[0] in mix.stderr and not mix.out.exists()


MERGE = """
data_dir = "raw"
[[datasets]]
dataset = "arm"
merge_into = "body"
mods = ["filter_success", "limit_episodes(3)"]
[[datasets]]
dataset = "hand"
mods = []
[[datasets]]
dataset = "leg"
merge_into = "body"
mods = ["select_episodes([2, 5])", "drop_features('wrist_image')"]
[merges.body]
mods = ["add_episode_id"]
keep_common = true
source_key = "part"
"""


def test_a_mix_merges_entries_that_have_their_own_mods(mix):
    mix.file.write_text(MERGE)
    assert mix.run() == 0
    assert mix.results() == ["converted"] * 2
    examples = read_examples(mix.out / "body" / "1.0.0")
    assert mix.ids("body") == [0, 1, 3, 2, 5]
    assert [example["episode_id"].int64_list.value[0] for example in examples] == [0, 1, 3, 8, 11]
    assert [example["part"].bytes_list.value[0] for example in examples] == [b"arm"] * 3 + [b"leg"] * 2
    assert not any("steps/observation/wrist_image" in example for example in examples)

    shutil.rmtree(mix.raw / "leg")
    assert mix.run("--only=body") == 0
    assert mix.results() == ["already done (source gone)"]
    mix.file.write_text(MERGE.replace('"part"', '"limb"'))
    assert mix.run("--only=body") == 1
    assert "source_key: was part, now limb" in mix.stderr


def test_a_flipped_copy_in_a_merge_is_no_duplicate(mix):
    entry = '[[datasets]]\ndataset = "arm"\nmerge_into = "both"\nmods = [{}]\n'
    entries = "".join(map(entry.format, ["", '"flip_images"', ""]))
    mix.file.write_text(f'data_dir = "raw"\n{entries}[merges.both]\nmods = "drop_duplicates"')
    assert mix.run() == 0
    assert mix.ids("both") == [*range(6)] * 2
