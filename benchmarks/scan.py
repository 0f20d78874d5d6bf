"""Times `rlds-mod scan` against plain `rlds-mod verify`, and measures its memory at two sizes.

A few episodes are written with stock TFDS, and repeated to fill the datasets. The shards of a dataset are
links to one file, so every byte is read from the page cache: the case in which `verify` is quickest.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.contenders import rlds_mod
from benchmarks.markdown import ABSENT, machine, megabytes, ratio, seconds, table
from benchmarks.measure import Measurement, RunFailed, cache_bytecode, measure
from benchmarks.sources import build_missing, data_dir_of, shards_in
from benchmarks.workloads import DATASET, VERSION, Data

_TIMEOUT_SECONDS = 600
_FEW_SHARDS, _MANY_SHARDS = 2, 16


def write_repeated(sample_dir: Path, episodes: int, copies: int, shards: int, folder: Path) -> int:
    """Each of `shards` holds the sample's `episodes` `copies` times. Returns the number of episodes."""
    shutil.copytree(sample_dir / DATASET / VERSION, folder, ignore=shutil.ignore_patterns("*.tfrecord-*"))
    first, *others = (folder / f"{DATASET}-train.tfrecord-{n:05}-of-{shards:05}" for n in range(shards))
    with first.open("wb") as file:
        for shard in shards_in(sample_dir) * copies:
            file.write(shard.read_bytes())
    for other in others:
        os.link(first, other)
    info = json.loads((folder / "dataset_info.json").read_text())
    info["splits"][0] |= {
        "shardLengths": [str(episodes * copies)] * shards,
        "numBytes": str(first.stat().st_size * shards),
    }
    (folder / "dataset_info.json").write_text(json.dumps(info))
    return episodes * copies * shards


def _run(work_dir: Path, *words: str | Path) -> Measurement:
    return measure(rlds_mod(*words), work_dir / "logs" / f"scan-{words[0]}.log", _TIMEOUT_SECONDS)


def _scan(work_dir: Path, folder: Path, episodes: int) -> Measurement:
    out = folder.with_suffix(".jsonl")
    run = _run(work_dir, "scan", folder, f"--out={out}")
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    if len(rows) != episodes or not all(row["steps"] for row in rows):
        raise RunFailed(f"{out} lacks some of the {episodes:,} episodes")
    return run


def _rows(sample: Data, copies: int, repeats: int, work_dir: Path, scratch: Path) -> list[list[str]]:
    rows, sizes = [], []
    for shards in (_FEW_SHARDS, _MANY_SHARDS):
        folder = scratch / f"shards{shards}"
        episodes = write_repeated(data_dir_of(sample, work_dir), sample.episodes, copies, shards, folder)
        if shards == _FEW_SHARDS:  # To compile the code.
            _scan(work_dir, folder, episodes)
        pairs = [
            (_run(work_dir, "verify", folder), _scan(work_dir, folder, episodes)) for _ in range(repeats)
        ]
        verify, scan = (statistics.median(run.seconds for run in runs) for runs in zip(*pairs, strict=True))
        peak = max(run.peak_bytes or 0 for _, run in pairs)
        sizes.append((episodes, peak))
        (fewer, lower), described = sizes[0], str(sample).partition(" x ")[2]
        growth = f"{(peak - lower) / (episodes - fewer):,.0f} B" if episodes > fewer else ABSENT
        times = [seconds(verify), seconds(scan), ratio(scan, verify)]
        rows.append([f"{episodes:,} x {described}", *times, megabytes(peak), growth])
    return rows


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scan", description=__doc__)
    parser.add_argument("--work_dir", type=Path, required=True, help="It needs about 2 GB.")
    parser.add_argument("--tiny", action="store_true", help="Only check that the benchmark runs.")
    arguments = parser.parse_args(argv)
    work_dir, tiny = arguments.work_dir.expanduser().absolute(), arguments.tiny
    # Each sample, its copies in a shard, and the runs to take the median of. The first is like DROID.
    cases = [
        (Data(4, 3 if tiny else 290, (180, 320), cameras=3), 1 if tiny else 8, 1 if tiny else 3),
        (Data(4, 2, (16, 16)), 1 if tiny else 500, 1),
    ]
    build_missing((sample for sample, _, _ in cases), work_dir)
    cache_bytecode(work_dir)
    rows = []
    try:
        for case in cases:
            with tempfile.TemporaryDirectory(prefix="repeated-", dir=work_dir) as scratch:
                rows += _rows(*case, work_dir, Path(scratch))
    except RunFailed as error:
        sys.exit(f"Error: {error}")
    print(f"{machine()}. All but four episodes are duplicates, so nearly every row has a finding.\n")
    header = [
        "Episodes",
        "verify",
        "scan",
        "scan / verify",
        "Peak memory of scan (PSS)",
        "More for each episode",
    ]
    print(table(header, rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
