import subprocess
import sys

import pytest

from tests.support import REPOSITORY, write_records

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read PSS from /proc")


def test_the_harness_reports_on_a_tiny_workload(tmp_path):
    flags = ["--workloads=jpeg_filter,filter", "--checks=none", "--scale=0.01"]
    flags += ["--contenders=ours,floor"]
    command = [sys.executable, "-m", "benchmarks.run", f"--work_dir={tmp_path}", "--repeats=1", *flags]
    run = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    lines = run.stdout.partition("## Measurements")[2].strip().splitlines()
    rows = {tuple(cells[:2]): cells[2:] for cells in (line[2:-2].split(" | ") for line in lines)}
    assert 30 < float(rows["jpeg_filter", "ours"][-1].removesuffix(" dB")) < 50
    assert rows["filter", "ours"][-1] == "exact"
    assert float(rows["filter", "ours"][1].removesuffix(" s")) > 0, "CPU time"
    assert {("jpeg_filter", "floor"), ("filter", "floor")} <= rows.keys()
    assert {path.name for path in tmp_path.iterdir()} == {"sources", "logs", "bytecode"}

    command = [
        sys.executable,
        "-m",
        "benchmarks.compare",
        f"--work_dir={tmp_path}",
        f"--earlier={REPOSITORY}",
    ]
    command += ["--workloads=filter", "--scale=0.01", "--repeats=1"]
    run = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0 and run.stdout.endswith("x | equal |\n"), run.stderr


@pytest.mark.parametrize(
    ("shards", "verdict"),
    [([b"ab", b"c"], "equal"), ([b"a", b"bc"], "cut elsewhere"), ([b"ab", b"d"], "DIFFERENT")],
)
def test_shards_are_compared_by_their_bytes(tmp_path, shards, verdict):
    from benchmarks.compare import compare_shards

    for name, contents in (("ours", [b"ab", b"c"]), ("other", shards)):
        (tmp_path / name).mkdir()
        for number, content in enumerate(contents):
            (tmp_path / name / f"a.tfrecord-{number}").write_bytes(content)
    assert compare_shards(tmp_path / "ours", tmp_path / "other").endswith(verdict)


def test_an_output_that_lacks_episodes_gets_no_score(tmp_path):
    from benchmarks import quality
    from benchmarks.measure import RunFailed
    from benchmarks.workloads import START_UP

    folder = tmp_path / "bench" / "1.0.0"
    folder.mkdir(parents=True)
    write_records(folder / "bench-train.tfrecord-00000-of-00001", [])
    with pytest.raises(RunFailed, match="does not hold the episodes"):
        quality.psnr(START_UP, {}, tmp_path)


def test_the_mix_is_weighted_by_its_hours_and_medians_count():
    from benchmarks.measure import Measurement
    from benchmarks.report import report
    from benchmarks.trials import Trial
    from benchmarks.workloads import MIX_GIB, START_UP

    def trial(*times):
        return Trial(
            "", START_UP, None, 2, 3, [Measurement(time, None) for time in times], source_bytes=1 << 30
        )

    results = {name: {"ours": trial(2, 10, 99), "original": trial(14)} for name in MIX_GIB}
    results["droid"]["original"] = trial(95)
    results["start_up"] = {"ours": trial(1), "original": trial(5)}
    # Ours: 18 core-seconds for each of 5,342 GiB. The original: the same, but 180 for DROID's 2,048.
    assert "| ours | 26.7 | 1.00x | no |\n| original | 118.9 | 4.45x | no |" in report(results)
