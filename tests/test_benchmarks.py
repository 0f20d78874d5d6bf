import subprocess
import sys

import pytest

from tests.support import REPOSITORY, write_records

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read PSS from /proc")


def test_the_harness_reports_on_a_tiny_workload(tmp_path):
    flags = ["--workloads=jpeg_filter,filter", "--contenders=ours,floor", "--checks=help", "--scale=0.01"]
    command = [sys.executable, "-m", "benchmarks.run", f"--work_dir={tmp_path}", "--repeats=1", *flags]
    run = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    lines = run.stdout.partition("## Measurements")[2].strip().splitlines()
    rows = {tuple(cells[:2]): cells[2:] for cells in (line[2:-2].split(" | ") for line in lines)}
    assert 30 < float(rows["jpeg_filter", "ours"][-1].removesuffix(" dB")) < 50
    assert rows["filter", "ours"][-1] == "exact"
    assert {("jpeg_filter", "floor"), ("filter", "floor")} <= rows.keys()
    assert {path.name for path in tmp_path.iterdir()} == {"sources", "logs", "bytecode"}


def test_an_output_that_lacks_episodes_gets_no_score(tmp_path):
    from benchmarks import quality
    from benchmarks.measure import RunFailed
    from benchmarks.workloads import START_UP

    folder = tmp_path / "bench" / "1.0.0"
    folder.mkdir(parents=True)
    write_records(folder / "bench-train.tfrecord-00000-of-00001", [])
    with pytest.raises(RunFailed, match="does not hold the episodes"):
        quality.psnr(START_UP, {}, tmp_path)
