import json

import numpy as np
import pytest
import tensorflow_datasets as tfds

from rlds_dataset_mod import RldsModError, modify_dataset
from rlds_dataset_mod.mods.builtin.label_table import read_label_table
from rlds_dataset_mod.mods.builtin.relabel import RelabelLanguage
from rlds_dataset_mod.storage import locate
from tests.support import F, read_examples, to_python, write_dataset

KEY = "steps/language_instruction"
LABELS = {"pick up": "lift, then wait", "café": 'say "hé"', "NA": "007"}
CSV = 'old,new\npick up,"lift, then wait"\ncafé,"say ""hé"""\nNA,007\n'
SEMICOLONS = 'pick up;lift, then wait\ncafé;"say ""hé"""\nNA;007\n'
RECORDS = [{"old": old, "new": new} for old, new in LABELS.items()]


def texts(folder, key=KEY):
    return [[text.decode() for text in example[key].bytes_list.value] for example in read_examples(folder)]


@pytest.fixture
def table(tmp_path):
    def write(content, name="labels.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def test_by_instruction_with_a_report_and_nothing_else_changed(robot, modify, table, capsys):
    file = table("old,new\ntask 1,öffnen\ntask 2,task 1\nno such task,x\n")
    folder = modify(robot, f"relabel_language('{file}')")
    assert texts(folder) == [[text] * 3 for text in ["task 0", "öffnen", "task 1", "task 3"] * 3]
    for old, new in zip(read_examples(robot), read_examples(folder), strict=True):
        assert {**old, KEY: None} == {**new, KEY: None}
    out = capsys.readouterr().out
    assert "relabelled 8 episodes; 7 matched no row" in out
    assert f"no row for {KEY} 'task 0', 'task 3'" in out
    assert "1 unused row in labels.csv: 'no such task'" in out


def test_by_id_in_workers_that_never_see_the_file(robot, modify, table):
    file = table("id\tlanguage_instruction\n002\ttwo\n11.0\televen\n", "labels.tsv")
    mod = RelabelLanguage(file, match="id")
    file.unlink()
    found = texts(modify(robot, [mod], n_workers=2))
    assert (found[1], found[2], found[11]) == (["task 1"] * 3, ["two"] * 3, ["eleven"] * 3)


def test_an_edited_file_is_another_job(robot, table, tmp_path):
    def run(content):
        mods = [RelabelLanguage(table(content))]
        return modify_dataset(robot, target_dir=tmp_path / "out", mods=mods, n_workers=1).status

    assert [run("task 1,a\n"), run("task 1,a\n")] == ["converted", "already_done"]
    with pytest.raises(RldsModError, match="input file"):
        run("task 1,b\n")


def test_through_mod_features_and_mod_dataset(robot, table):
    mod, builder = RelabelLanguage(table("task 0,wave\n")), tfds.builder_from_directory(str(robot))
    assert mod.mod_features(builder.info.features) is builder.info.features
    episodes = map(to_python, mod.mod_dataset(builder.as_dataset(split="train[:2]")))
    assert [episode["steps"][2]["language_instruction"] for episode in episodes] == [b"wave", b"task 1"]


def test_each_step_is_looked_up_and_a_stale_embedding_is_named(modify, table, tmp_path, capsys):
    observation = {
        "natural_language_instruction": F.Text(),
        "natural_language_embedding": F.Tensor(shape=(2,), dtype=np.float32),
    }
    episodes = [
        {"steps": [{"observation": dict(zip(observation, (text, [0, 1]), strict=True))} for text in steps]}
        for steps in (["", "reach ", "grasp"], [], ["junk"])
    ]
    source = write_dataset(tmp_path, {"steps": F.Dataset({"observation": observation})}, {"train": episodes})
    folder = modify(source, [RelabelLanguage(table('{"": "wait", "reach": "go", "junk": ""}', "a.json"))])
    assert texts(folder, "steps/observation/natural_language_instruction") == [
        ["wait", "go", "grasp"],
        [],
        [""],
    ]
    printed = capsys.readouterr()
    assert "relabelled 2 episodes (1 of them on some steps only)" in printed.out
    assert "natural_language_embedding is not computed again" in printed.err


@pytest.mark.parametrize(
    ("content", "parameters", "cause"),
    [
        ("a,b\n", {"key": "action"}, "not one text"),
        ("a,b\n", {"match": "state"}, "not one text or whole number"),
        ("a,b\n", {"match": "id"}, "has none to look up"),
        ("1,b\n01,c\n", {"match": "id"}, "two different labels"),
    ],
)
def test_keys_that_cannot_work_fail_before_any_work(robot, modify, table, content, parameters, cause):
    with pytest.raises(RldsModError, match=cause):
        modify(robot, [RelabelLanguage(table(content), **parameters)])


def test_the_columns_are_named_and_only_real_changes_count(robot, modify, table, capsys):
    file = table("id,instruction,corrected_instruction\n1,task 1,wave\n2,task 2,task 2\n")
    modify(robot, [RelabelLanguage(file, match="id")], splits="train")
    printed = capsys.readouterr()
    assert "looking up 'id' and taking labels from 'instruction'" in printed.out
    assert "relabelled 0 episodes; 2 had the new text already; 10 matched no row" in printed.out
    assert "not from 'corrected_instruction'; choose with column=" in printed.err
    assert "no instruction changed" in printed.err
    folder = modify(
        robot, [RelabelLanguage(file, match="id", column="Corrected instruction")], splits="train"
    )
    assert texts(folder)[1:3] == [["wave"] * 3, ["task 2"] * 3]
    printed = capsys.readouterr()
    assert "relabelled 1 episode; 1 had the new text already" in printed.out and "Warning" not in printed.err


@pytest.mark.parametrize("ids", [["Lab+5d05+2023", "Lab+5d05+2024"], ["7", "8"]])
def test_a_column_of_nested_json_as_droid_has_it(table, ids):
    fields = ["language_instruction1", "language_instruction2", "language_instruction3"]
    file = locate(
        table(json.dumps({id: {field: field[-1] + id for field in fields} for id in ids}), "a.json")
    )
    read = read_label_table(file, None, "episode_id", None, "language_instruction2")
    assert (read.labels, read.warnings) == ({id: f"2{id}" for id in ids}, [])
    with pytest.raises(
        RldsModError, match=r"'language_instruction3' holds the new label; choose with column="
    ):
        read_label_table(file, None, "episode_id", None)
    with pytest.raises(RldsModError, match=r"no column 'language_instruction_2'\. Did you mean"):
        read_label_table(file, None, "episode_id", None, "language_instruction_2")


def test_a_guessed_column_warns_of_the_others(table):
    file = locate(table("file_path,label,caption\n/a,1,wave\n"))
    assert "from 'label', not from 'caption'" in read_label_table(file, None, "file_path", None).warnings[0]
    assert read_label_table(file, None, "file_path", None, "caption").labels == {"/a": "wave"}
    with pytest.raises(RldsModError, match="no header with a column 'caption'"):
        read_label_table(locate(table("a,b\n")), None, None, None, "caption")


def test_rows_above_what_looks_like_a_header_are_used_or_reported(robot, modify, table, capsys):
    mod = RelabelLanguage(table("task 0,a\ntask 1,b\ntask,instruction\ntask 2,c\n"))
    assert [steps[0] for steps in texts(modify(robot, [mod]))[:4]] == ["a", "b", "c", "task 3"]
    assert "the header is line 3" in capsys.readouterr().out
    assert mod._method()
    mod._follows_first_release = True
    assert [steps[0] for steps in texts(modify(robot, [mod]))[:3]] == ["task 0", "task 1", "c"]
    assert "ignores the rows above the header: 'task 0', 'task 1'" in capsys.readouterr().err
    read = read_label_table(locate(table("Exported,today\nnew,old\nb,a\n")), None, None, None)
    assert read.labels == {"a": "b"} and "ignoring line 1, above the header" in read.warnings[0]


FORMS = {
    "excel.csv": b"\xef\xbb\xbf" + CSV.replace("\n", "\r\n").encode(),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "utf16.txt": CSV.encode("utf-16"),
    "utf16-unmarked.csv": CSV.encode("utf-16-be"),
    "semicolons.csv": SEMICOLONS,
    "hint.csv": "sep=;\n" + SEMICOLONS,
    "title.csv": "Labels of March\n\n" + CSV + ",\n\n",
    "joined.csv": CSV + "\ufeff" + CSV,
    "offset.csv": "".join(f";{line};\n" for line in SEMICOLONS.splitlines()),
    "invisible.csv": CSV.replace("pick up,", " pick\xa0up , ").replace("café", "cafe\u0301"),
    "pandas.csv": ',old,new\n0,pick up,"lift, then wait"\n1,café,"say ""hé"""\n2,NA,007\n',
    "reordered.tsv": "Note\tNew label\tOld\n" + "".join(f"x\t{new}\t{old}\n" for old, new in LABELS.items()),
    "object.json": json.dumps(LABELS),
    "pairs.json": json.dumps(list(LABELS.items())),
    "records.json": json.dumps(RECORDS),
    "wrapped_records.json": json.dumps({"version": 1, "rows": RECORDS}),
    "wrapped.json": json.dumps({"labels": LABELS}),
    "one_line.jsonl": json.dumps(LABELS),
    "pandas.json": json.dumps({n: {"was": a, "is": b} for n, (a, b) in enumerate(LABELS.items())}),
    "nested.json": json.dumps({old: {"instruction": new} for old, new in LABELS.items()}),
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)),
}


@pytest.mark.parametrize("name", FORMS)
def test_files_as_people_save_them(table, name):
    read = read_label_table(locate(table(FORMS[name], name)), None, None, None)
    assert (read.labels, read.warnings) == (LABELS, [])


def test_a_label_keeps_its_apostrophe_and_a_comment_is_no_blank_label(table):
    read = read_label_table(locate(table("old,new\n# checked\nturn,'-90 degrees'\n")), None, None, None)
    assert (read.labels, read.warnings) == ({"turn": "'-90 degrees'"}, [])


def test_json_lines_with_a_single_record(table):
    file = locate(table('{"old": "a", "new": "b"}\n', "a.jsonl"))
    assert read_label_table(file, None, None, None).labels == {"a": "b"}


def test_guesses_and_blank_labels_are_announced(table):
    read = read_label_table(locate(table((CSV + "wipe,\n").encode("cp1252"))), None, None, None)
    assert read.labels == LABELS
    assert "Windows-1252" in read.warnings[0] and "without a new label: line 5" in read.warnings[1]
    assert read_label_table(locate(table("a,拿起".encode("gbk"))), "gbk", None, None).labels == {"a": "拿起"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "no row"),
        ("a.csv", "a,b\nc,d, then e\n", "line 2 has 3 cells"),
        ("a.csv", 'a,b; c\nd,"e\nf,g\n', "line 2 has a misplaced or unclosed"),
        ("a.csv", "a,b\n\na,c\n", "line 1 and line 3 give 'a' different labels"),
        ("a.csv", "a,b;c\n", "add a first line such as sep=;"),
        ("a.csv", "id,first,second\n1,a,b\n", "which of the columns 'first', 'second'"),
        ("a.csv", "a,b\nc,拿起红色的方块\n".encode("gbk"), 'as in encoding="gbk"'),
        ("a.xlsx", b"PK\x03\x04", "save the sheet as CSV"),
        ("a.json", '{"a": "b", "a": "c"}', "entry 1 and entry 2"),
        ("a.json", '{"a": ["b", "c"]}', "where one text is needed"),
        ("a.json", '{"a": "b",', "not valid JSON"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(table, name, content, cause):
    file = table(content, name)
    with pytest.raises(RldsModError) as refusal:
        RelabelLanguage(file)
    assert str(refusal.value).startswith(f"{file}: ") and cause in str(refusal.value)


def test_a_missing_file_is_named(robot, modify, tmp_path):
    with pytest.raises(RldsModError, match=r"cannot read .*absent\.csv: No such file"):
        modify(robot, f"relabel_language('{tmp_path}/absent.csv')")
