import re

import pytest

from rlds_dataset_mod import RldsModError
from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS
from rlds_dataset_mod.mods.loading.choice import choose_mods


def test_calls_are_split_outside_quotes_and_brackets():
    text = """ filter_success , resize_and_jpeg_encode(size=(1, 2), keys=["a,b)", 'c\\'']),"""
    expected = [("filter_success", {}), ("resize_and_jpeg_encode", {"size": (1, 2), "keys": ["a,b)", "c'"]})]
    for mods in (text, text.split(",")):
        assert [(chosen.name, chosen.arguments) for chosen in choose_mods(mods)] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("(sise=3)", "unexpected keyword argument 'sise'"),
        ("(size='3')", "size must be int"),
        ("(size=True)", "size must be int"),
        ("(size=(1, 2, 3))", "size must be int"),
        ("(size=0)", "from 1 to"),
        ("(quality=101)", "from 1 to 100"),
        ("(mode='fill')", r"mode must be 'stretch' \| 'fit'.*, not 'fill'"),
        ("(mode=pad)", "needs quotes"),
        ("(size=2*3)", "not a literal"),
        ("(size=3", "cannot read"),
        ("(size=3)(4)", "cannot read"),
        ("(size=3, size=4)", "each parameter once|repeated"),
        ("(**{'size': 3})", "once"),
    ],
)
def test_a_wrong_parameter_shows_the_signature(arguments, message):
    with pytest.raises(RldsModError) as failure:
        choose_mods(f"resize_and_jpeg_encode{arguments}")
    cause, signature = str(failure.value).split("\nIts signature is ")
    assert re.search(message, cause)
    assert signature.startswith("resize_and_jpeg_encode(size: int | (int, int) | None = None, mode:")


def test_nothing_is_evaluated(tmp_path):
    with pytest.raises(RldsModError, match="not a literal"):
        choose_mods(f"filter_success(key=open('{tmp_path}/made', 'w'))")
    assert not list(tmp_path.iterdir())


def test_an_unknown_mod_suggests_the_nearest():
    with pytest.raises(RldsModError, match="Did you mean filter_success"):
        choose_mods("filter_sucess")


def test_the_listing_has_every_mod_with_its_parameters(capsys):
    assert main(["mods"]) == 0
    listing = capsys.readouterr().out
    assert all(f"{name}(" in listing for name in TFDS_MOD_FUNCTIONS)
    assert "trim_steps(first: int = 0, last: int = 0" in listing
