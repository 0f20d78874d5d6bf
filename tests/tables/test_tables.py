import csv
import io
import json

import pyarrow.parquet
import pytest

from rlds_dataset_mod import RldsModError
from rlds_dataset_mod.storage import locate
from rlds_dataset_mod.tables import decode_text, read_table, read_text, write_table

NAMES = ["split", "episode", "score", "text"]
TEXTS = ["=1+1", "+1", "-x", "@a", "'=a", "'tis", 'a;=b,"c"', "two\nlines", "拿起", "007", None]
ROWS = [["train", number, -0.5, text] for number, text in enumerate(TEXTS)]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("count", [1, len(ROWS)])
def test_a_written_table_is_read_back(tmp_path, suffix, count):
    file = locate(tmp_path / f"a.{suffix}")
    write_table(file, NAMES, iter(ROWS[:count]))
    found = read_table(file).columns("text", "Episode", "score")
    assert [row.cells for row in found] == [[text, str(n), "-0.5"] for n, text in enumerate(TEXTS[:count])]


def test_other_readers_see_the_values_and_a_spreadsheet_no_formula(tmp_path):
    for suffix in ("csv", "jsonl", "parquet"):
        write_table(locate(tmp_path / f"a.{suffix}"), NAMES, ROWS)
    records = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
    assert pyarrow.parquet.ParquetFile(tmp_path / "a.parquet").read().to_pylist() == records
    assert list(map(json.loads, (tmp_path / "a.jsonl").read_bytes().splitlines())) == records
    saved = list(csv.DictReader(io.StringIO((tmp_path / "a.csv").read_text("utf-8-sig"))))
    assert [row["text"] for row in saved[:6]] == ["'=1+1", "'+1", "'-x", "'@a", "''=a", "'tis"]
    assert {row["score"] for row in saved} == {"-0.5"}


def test_columns_lose_no_row_above_a_header(tmp_path):
    file = locate(tmp_path / "a.csv")
    file.write_bytes(b"Bad ones\n\nEpisode;Split\n3;val\n")
    assert [tuple(row[:2]) for row in read_table(file).columns("split", "episode")] == [
        ("line 4", ["val", "3"])
    ]
    assert read_table(file).columns("task") is None
    file.write_bytes(b"2,val\nepisode,split\n3,val\n")
    with pytest.raises(RldsModError, match="line 1 stands above the header in line 2"):
        read_table(file).columns("split", "episode")


@pytest.mark.parametrize(
    "text",
    ["", "7\n", "é,à\n", "ÀÉÎ,ÖÜßéèê\n", "a,拿起\n", "a,взять 😀\n", "#$%^&*,(){}[]é\n", "a,“x” ± 5 €\n"],
)
def test_unicode_is_read_without_a_warning(text):
    assert [decode_text(text.encode(encoding)) for encoding in UNICODE] == [(text, None)] * len(UNICODE)


def test_text_that_is_not_unicode_warns_or_is_refused(tmp_path, capsys):
    file = locate(tmp_path / "a.txt")
    file.write_bytes("a\r\nöffne die Tür\r\n".encode("cp1252"))
    assert read_text(file) == "a\nöffne die Tür\n"
    assert "Windows-1252. If 'öffne die Tür' looks wrong" in capsys.readouterr().err
    assert decode_text("“x” 007 déjà 5€,déjà blå\n".encode("cp1252"))[0] == "“x” 007 déjà 5€,déjà blå\n"
    file.write_bytes("a,拿起\n".encode("gbk"))
    with pytest.raises(RldsModError, match=r"a\.txt: it is not Unicode"):
        read_text(file)
    assert decode_text("é".encode("utf-8-sig"), "latin1") == ("é", None)


def test_unusable_files_are_named(tmp_path):
    with pytest.raises(RldsModError, match=r"a\.xlsx: its name must end in \.csv"):
        write_table(locate(tmp_path / "a.xlsx"), NAMES, ROWS)
    (tmp_path / "a.parquet").write_text("a,b\n")
    with pytest.raises(RldsModError, match=r"a\.parquet: it is not a readable parquet file"):
        read_table(locate(tmp_path / "a.parquet"))
