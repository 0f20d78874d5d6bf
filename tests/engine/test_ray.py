"""The Ray executor, on a local Ray and on real nodes that talk over loopback."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

import cloudpickle
import psutil
import pytest

from rlds_dataset_mod import (
    DataError,
    ModError,
    RldsModError,
    convert_dataset,
    merge_datasets,
    modify_dataset,
)
from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.events import episode_done
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.formats.source import Span
from tests.storage.buckets import free_port, wait_until
from tests.support import command_line, folder_bytes, shard_paths

if any(stats.isup and "loopback" not in stats.flags for stats in psutil.net_if_stats().values()):
    pytest.skip(
        "Ray probes outside addresses: these tests need loopback as the only network (scripts/test.sh)",
        allow_module_level=True,
    )
ray = pytest.importorskip("ray")

# Notes where each episode ran, and misbehaves while a file in `control` tells it to.
PLUGIN = """
import os, pathlib, time
from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS
from rlds_dataset_mod.mods import EpisodeFilter

class Watch(EpisodeFilter):
    def __init__(self, control: str):
        self.control = control

    def keep(self, episode):
        control, node = pathlib.Path(self.control), os.environ.get("NODE", "local")
        def note(event):
            with open(control / "log", "a") as log:
                print(event, episode["id"], node, os.path.exists(__file__), file=log)
        note("start")
        (control / f"gpu-{os.environ.get('CUDA_VISIBLE_DEVICES')}").touch()
        # The file holds the number of episodes that the node may finish before it hangs.
        hang, finished = control / f"hang-{node}", (control / "log").read_text().count(f" {node} ") // 2
        may_finish = int(hang.read_text() or 0) if hang.exists() else 0
        while hang.exists() and finished >= may_finish:
            time.sleep(0.02)
        if episode["id"] == 6:
            if (control / "die").exists():
                os.kill(os.getpid(), 9)
            assert not (control / "raise").exists(), "told to"
        note("end")
        return episode["success"]

TFDS_MOD_FUNCTIONS["watch"] = Watch
"""
# Ray takes half a minute to give up on a node otherwise.
QUICK_FUNERALS = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "3",
}


class Cluster:
    """A head with one CPU, to which nodes can be added that see `private` as an empty folder."""

    def __init__(self, private):
        self.private, self.port = private, free_port()
        self.address = f"127.0.0.1:{self.port}"

    @contextmanager
    def head(self):
        # Ray's sockets need a shorter path than pytest's folders have.
        with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
            flags = ["--head", f"--port={self.port}", "--include-dashboard=false", f"--temp-dir={folder}"]
            with self._node("head", [], flags):
                yield

    def second_node(self):
        hide = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(self.private)]
        if subprocess.run([*hide, "true"]).returncode:
            pytest.skip("cannot give a node a mount namespace of its own")
        return self._node("second", hide, [f"--address={self.address}"])

    @contextmanager
    def _node(self, name, wrapper, flags):
        start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
        sizes = ["--num-cpus=1", "--object-store-memory=100000000", "--node-ip-address=127.0.0.1"]
        environment = {**os.environ, **QUICK_FUNERALS, "NODE": name, "PYTHONUNBUFFERED": "1"}
        line = [*wrapper, *start, *sizes, *flags]
        with subprocess.Popen(line, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert any("--block" in printed for printed in process.stdout), "the node did not start"
                yield process
            finally:
                kill_with_children(process)


def kill_with_children(process):
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        for member in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


class Conversion:
    def __init__(self, source, control, plugin):
        self.control, self.output = control, control / "out" / "robot" / "1.0.0"
        plugin.write_text(PLUGIN)
        mods = f"watch(control='{control}'),resize_and_jpeg_encode(size=32)"
        self.flags = {"dataset": source, "mods": mods, "plugin": plugin, "target_dir": control / "out"}

    def run(self, **options):
        return modify_dataset(**{**self.flags, "executor": "ray", **options})

    @contextmanager
    def started(self, **flags):
        line = command_line("modify", **self.flags, executor="ray", **flags)
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                kill_with_children(process)

    def log(self, event=None, node=None):
        """Rows of event, episode, node, and whether the node has the plugin's file."""
        file = self.control / "log"
        rows = [line.split() for line in file.read_text().splitlines()] if file.exists() else []
        return [row for row in rows if event in (None, row[0]) and node in (None, row[2])]

    def check_output(self):
        local = self.run(executor="local", n_workers=1, target_dir=self.control / "local")
        assert folder_bytes(self.output) == folder_bytes(local.path)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("private"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", os.urandom(32).hex())
        with cluster.head():
            yield cluster


@pytest.fixture
def conversion(robot, tmp_path, cluster):
    return Conversion(robot, tmp_path, cluster.private / "watch.py")


@pytest.fixture(scope="class")
def joined(cluster):
    ray.init(address=cluster.address)
    yield
    ray.shutdown()


@pytest.mark.usefixtures("joined")
class TestOnTheCallersRay:
    def test_it_is_reused_and_left_running(self, conversion):
        conversion.run()
        assert ray.is_initialized()
        assert len(conversion.log("end", "head")) == 15
        conversion.check_output()

    def test_errors_arrive_as_themselves_and_work_resumes(self, conversion):
        (conversion.control / "raise").touch()
        with pytest.raises(ModError, match=r"(?s)episode 6.*watch\.py.*told to") as caught:
            conversion.run(max_episodes_in_memory=1)
        assert type(caught.value) is ModError
        (conversion.control / "raise").unlink()
        conversion.run()
        assert sorted(int(row[1]) for row in conversion.log("end")) == list(range(15))

    def test_progress_arrives_before_a_task_ends(self, tmp_path):
        from rlds_dataset_mod.engine.ray_executor import run_on_ray

        heard = tmp_path / "heard"

        def count_until_heard(task):
            deadline = time.monotonic() + 60
            while not heard.exists() and time.monotonic() < deadline:
                episode_done()
                time.sleep(0.01)
            return heard.exists()

        class Work:
            def __reduce__(self):  # The node cannot import this file.
                return pickle.loads, (cloudpickle.dumps(count_until_heard),)

        tasks = [Task(0, Span("train", 0, 1))]
        results = run_on_ray(
            Work(), tasks, Options(executor="ray"), None, Console(), lambda *_: heard.touch()
        )
        assert list(results) == [(0, True)]

    def test_a_first_pass_a_merge_and_videos_give_the_same_files(self, robot, tmp_path):
        pytest.importorskip("pyarrow")
        mods = "drop_duplicates,limit_episodes(2,per='language_instruction',seed=1)"
        files = []
        for executor in ("ray", "local"):
            out, options = tmp_path / executor, {"executor": executor, "n_workers": 1}
            merged = merge_datasets(
                [robot] * 2, out, "twice", mods, splits="train[2:]", shuffle=True, **options
            )
            assert merged.splits == {"train": 8}
            # Each job reads what Ray wrote, so that the provenance of both names one source.
            older = convert_dataset(tmp_path / "ray/twice", out / "older", "lerobot-v2.1", fps=5, **options)
            convert_dataset(tmp_path / "ray/older/twice", out / "newer", "lerobot", **options)
            assert older.episodes_out == 8
            files.append({p.relative_to(out): p.read_bytes() for p in out.rglob("*") if p.is_file()})
        assert files[0] == files[1]

    def test_damage_is_a_data_error(self, conversion, robot_copy):
        shard = shard_paths(robot_copy)[0]
        shard.write_bytes(shard.read_bytes()[:-9])
        with pytest.raises(DataError, match=shard.name):
            conversion.run(dataset=robot_copy)

    def test_deaths_are_bounded(self, conversion):
        (conversion.control / "die").touch()
        with pytest.raises(RldsModError, match=r"died 3 times on train\[6:7\].*memory"):
            conversion.run(max_episodes_in_memory=1)
        assert [row[1] for row in conversion.log("start")].count("6") == 3

    def test_second_node(self, conversion, cluster, robot, capsys):
        with cluster.second_node():
            wait_until(lambda: ray.cluster_resources()["CPU"] == 2)
            with pytest.raises(RldsModError, match=r"node .* does not share the target"):
                conversion.run(target_dir=cluster.private / "out")
            (cluster.private / "robot").symlink_to(robot.parent)
            with pytest.raises(RldsModError, match=r"node .* does not share the source.*is missing"):
                conversion.run(dataset=str(cluster.private / "robot"))
            assert conversion.log() == []

            conversion.run(max_episodes_in_memory=1)
            assert "Raise it to 2 to use every CPU" in capsys.readouterr().err
            assert [row[0] for row in conversion.log()] == ["start", "end"] * 15


def test_node_without_the_plugin_works_and_is_then_killed(conversion, cluster):
    (conversion.control / "hang-head").touch()
    (conversion.control / "hang-second").write_text("3")
    with cluster.second_node() as node, conversion.started(ray_address=cluster.address) as run:
        wait_until(lambda: len(conversion.log("start", "second")) == 4)
        kill_with_children(node)
        (conversion.control / "hang-head").unlink()
        _, errors = run.communicate(timeout=200)
    assert run.returncode == 0, errors
    assert "running it again" in errors
    _, lost_episode, _, has_plugin = conversion.log("start", "second")[-1]
    assert has_plugin == "False"
    assert lost_episode in [row[1] for row in conversion.log("end", "head")]
    assert (len(conversion.log("end", "second")), len(conversion.log("end", "head"))) == (3, 12)
    conversion.check_output()


def test_no_address_starts_a_ray_of_its_own_that_stops_with_the_run(conversion, cluster, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    (conversion.control / "hang-local").touch()
    with conversion.started(n_workers=2) as run:
        wait_until(lambda: len(conversion.log("start", "local")) == 2)
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(signal.SIGTERM)
        output, errors = run.communicate(timeout=200)
    assert run.returncode == 128 + signal.SIGTERM, errors
    assert "Running on Ray with 2 CPUs" in output and "Run the same command" in errors
    wait_until(lambda: not any(map(is_alive, children)))

    (conversion.control / "hang-local").unlink()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    conversion.run(devices="1")
    assert not ray.is_initialized()
    assert [file.name for file in conversion.control.glob("gpu-?*")] == ["gpu-5"]
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,5"
    assert conversion.log(node="head") == []
    conversion.check_output()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_wrong_address(conversion):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(RldsModError, match=r"Cannot join the Ray cluster at .*Check --ray_address"):
            conversion.run(ray_address=f"127.0.0.1:{deaf.getsockname()[1]}")
    assert not conversion.output.exists()
