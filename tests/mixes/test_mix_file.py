import re

import pytest

from rlds_dataset_mod import RldsModError
from rlds_dataset_mod.mixes.mix_file import read_mix
from rlds_dataset_mod.mixes.packaged import find_mix
from rlds_dataset_mod.storage import locate
from tests.support import REPOSITORY

MIX = """# Zoë's mix
data_dir = "raw"
version = "0.1.0"
mods = "filter_success"

[[datasets]]
dataset = "arm"

[[datasets]]
dataset = "hand/left"
version = "2.0.0"
data_dir = "../données"
mods = ["resize_and_jpeg_encode(size=(96, 128))", "flip_images"]
output_name = "small_hand"
"""
TOP = 'mods = ["filter_success"]\n'
ARM = '[[datasets]]\ndataset = "arm"\n'


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, data_dir=None, target_dir=None):
        file = tmp_path / "mixes" / "mix.toml"
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_mix(find_mix(file), data_dir, target_dir and locate(target_dir))

    return write_and_read


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r"), ("cp1252", "\r\n")],
)
def test_entries_take_the_defaults_and_paths_are_relative_to_the_file(read, tmp_path, encoding, newline):
    entries = read(MIX.replace("\n", newline).encode(encoding))
    assert [(entry.source, entry.mods, str(entry)) for entry in entries] == [
        (f"{tmp_path}/mixes/raw/arm:0.1.0", ("filter_success",), "arm:0.1.0"),
        (
            f"{tmp_path}/données/hand/left:2.0.0",
            ("resize_and_jpeg_encode(size=(96, 128))", "flip_images"),
            "small_hand/left:2.0.0",
        ),
    ]


def test_the_flag_replaces_the_default_source_but_not_an_entrys_own(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = [str(entry.data_dir) for entry in read(MIX, data_dir="mirror")]
    assert folders == [f"{tmp_path}/mirror", f"{tmp_path}/données"]


def test_without_any_data_dir_the_source_is_where_tfds_keeps_it(read, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", "/data/tfds")
    assert read(TOP + ARM)[0].source == "/data/tfds/arm"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no list of datasets"),
        (TOP + '[datasets]\ndataset = "arm"', "has no list of datasets"),
        (TOP + '[[dataset]]\ndataset = "arm"', "unknown key 'dataset'. Did you mean datasets?"),
        ('datadir = "x"\n' + TOP + ARM, "unknown key 'datadir'. Did you mean data_dir?"),
        ("n_workers = 4\n" + TOP + ARM, "on the command line, as --n_workers"),
        (TOP + '[[datasets]]\nname = "arm"', "entry 1: unknown key 'name'. Did you mean dataset?"),
        (TOP + '[[datasets]]\nversion = "1.0.0"', "entry 1: it has no dataset"),
        (TOP + '[[datasets]]\ndataset = "../arm"', "the folder that holds it in data_dir"),
        (TOP + '[[datasets]]\ndataset = "arm:1.0.0"', "version goes in version"),
        (TOP + '[[datasets]]\ndataset = "arm/1.0.0"', "version goes in version"),
        (TOP + ARM + "version = 1.0", "version must be text in quotes, not 1.0"),
        (TOP + ARM + 'version = "1.0"', "three numbers"),
        (TOP + ARM + "version = 1.0.0", "line 4, column 14).\n  version = 1.0.0\nText and versions need"),
        (TOP + ARM + 'output_name = "My Arm"', "entry 1 (arm): output_name=My Arm"),
        (TOP + ARM + "mods = [1]", "mods must be a list of text"),
        (TOP + ARM + 'mods = ["flip_images(axis=3)"]', "entry 1 (arm): mod flip_images"),
        (ARM, "it has no mods"),
        (TOP + ARM + ARM, "entry 1 (arm) and entry 2 (arm) both write arm"),
        (TOP + ARM + ARM + 'version = "1.0.0"', "both write arm"),
        (TOP + ARM + '[[datasets]]\ndataset = "leg"\noutput_name = "arm"', "both write arm"),
        (TOP + ARM + 'merge_into = "All"', "entry 1 (arm): merge_into=All"),
        (TOP + ARM + 'merge_into = ["a"]', "merge_into must be text"),
        (TOP + ARM + 'merge_into = "a"\noutput_name = "b"', "cannot have an output_name too"),
        (TOP + ARM + 'merge_into = "week"\n[merges.weak]', 'merge_into = "weak". Did you mean week?'),
        (TOP + ARM + 'merge_into = "a"\n[merges.a]\nkeep_common = "no"', "must be true or false"),
        (TOP + ARM + 'merge_into = "a"\n[[merges]]', "[merges.NAME]"),
        (TOP + ARM + ARM + 'merge_into = "arm"', "entry 1 (arm) and the merge arm both write arm"),
        ("<!DOCTYPE html><html>", "HTML"),
    ],
)
def test_a_mistake_is_named_with_its_file(read, content, message):
    with pytest.raises(RldsModError, match=r"(?s)mix\.toml.*" + re.escape(message)):
        read(content)


def test_every_mistake_is_reported_at_once(read):
    content = TOP + ARM + 'verison = "1.0.0"\n' + ARM + 'mods = "filter_sucess"\n' + ARM + ARM
    with pytest.raises(RldsModError) as refusal:
        read(content)
    first, second, third = str(refusal.value).splitlines()
    assert "entry 1 (arm): unknown key 'verison'. Did you mean version?" in first
    assert "entry 2 (arm): Unknown mod 'filter_sucess'. Did you mean filter_success?" in second
    assert "entry 3 (arm) and entry 4 (arm) both write" in third


def test_versions_and_configs_of_one_dataset_are_different_outputs(read):
    versions = "".join(f'{ARM}version = "{number}.0.0"\n' for number in (1, 2))
    configs = "".join(f'[[datasets]]\ndataset = "hand/{side}"\n' for side in ("left", "right"))
    assert len(read(TOP + versions + configs)) == 4


def test_no_output_may_land_on_another_entrys_source(read, tmp_path):
    content = TOP + ARM + 'output_name = "leg"\n[[datasets]]\ndataset = "leg"\noutput_name = "foot"'
    with pytest.raises(RldsModError, match=r"entry 1 \(arm\) would write over the source of entry 2"):
        read(content, data_dir=tmp_path, target_dir=tmp_path)


def test_a_packaged_name_is_not_hidden_by_a_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "octo").mkdir()
    assert find_mix("octo").name == "octo.toml"
    with pytest.raises(RldsModError, match=r"No mix OpenVLA.*Did you mean openvla\?"):
        find_mix("OpenVLA")


def test_the_manuals_example_is_a_mix(read):
    example, merging = re.findall(
        r"```toml\n(.*?)```", (REPOSITORY / "docs" / "mixes.md").read_text(), re.DOTALL
    )
    assert [entry.name_in_target for entry in read(example)] == ["taco_play", "kuka", "kitchen_small"]
    assert [[member.name for member in entry.inputs] for entry in read(merging)] == [["monday", "tuesday"]]
