"""Writes and reads small LeRobot datasets with pyarrow and PyAV alone, as the format's description says."""

import itertools
import json
import os
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.formats.lerobot.frames import numbered_frame

TOP, WRIST = "observation.images.top", "observation.images.wrist"
FPS = 30
ENCODERS = {
    "av1": ("libsvtav1", {"preset": "12", "g": "2", "svtav1-params": "lp=1"}),
    "h264": ("libx264", {"x264-params": "keyint=2:scenecut=0:bframes=0:crf=18"}),
    "h264 with B-frames": ("libx264", {"x264-params": "keyint=6:scenecut=0:b-adapt=0"}),
    "h264 with open groups": ("libx264", {"x264-params": "keyint=6:scenecut=0:b-adapt=0:open-gop=1"}),
    "h264 at a bit rate": ("libx264", {"x264-params": "bitrate=400"}),
    "mpeg4": ("mpeg4", {"g": "6", "b": "400000"}),
    "hevc": ("libx265", {"x265-params": "keyint=4:scenecut=0:pools=none:log-level=error"}),
}
STATISTICS = {"min": 0.0, "max": 1.0, "mean": 0.5, "std": 0.25}
STATISTICS |= {f"q{percent:02}": percent / 100 for percent in (1, 10, 50, 90, 99)}


def write_video(file, runs, encoder, tags=()):
    """Each run of frame numbers is encoded alone, and the results are joined, as lerobot does."""
    os.environ["SVT_LOG"] = "1"
    file.parent.mkdir(parents=True, exist_ok=True)
    name, options = ENCODERS[encoder]
    with av.open(file, "w") as joined:
        output, start = None, 0
        for run in runs:
            with av.open(piece := file.with_name("piece.mp4"), "w") as video:
                stream = video.add_stream(name, FPS, options=options)
                stream.width = stream.height = 64
                for tag, value in dict(tags).items():
                    setattr(stream.codec_context, tag, value)
                for position, number in enumerate(run):
                    noise = np.random.default_rng(number).integers(10, size=(64, 64, 3), dtype=np.uint8)
                    frame = av.VideoFrame.from_ndarray(numbered_frame(number, 64) + noise, "rgb24")
                    frame.pts, frame.time_base = position, Fraction(1, FPS)
                    video.mux(stream.encode(frame))
                video.mux(stream.encode(None))
            with av.open(piece) as video:
                stream = video.streams.video[0]
                output = output or joined.add_stream_from_template(stream, opaque=True)
                shift = round(Fraction(start, FPS) / stream.time_base)
                for packet in video.demux(stream):
                    if packet.dts is not None:
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, output
                        joined.mux(packet)
            piece.unlink()
            start += len(run)


def record(folder, version="v3.0", encoder="h264", lengths=(9, 8, 11), first=0, as_one_run=False, **video):
    """Step t of episode e shows the number `first` + 16e + t in both cameras, and has it as its action."""
    runs = [range(first + 16 * e, first + 16 * e + length) for e, length in enumerate(lengths)]
    starts, is_v3 = np.cumsum([0, *lengths]), version == "v3.0"
    tasks = ["unused", "the human's words", *(f"task {first + e}" for e in range(len(runs)))]
    codec = {"video.codec": encoder.split()[0], "video.pix_fmt": "yuv420p", "video.fps": FPS}
    camera = {"dtype": "video", "shape": [64, 64, 3], "names": ["height", "width", "channels"]}
    camera["info"] = {"video.height": 64, "video.width": 64, **codec, "has_audio": False}
    features = {
        "action": {"dtype": "float32", "shape": [3], "names": {"motors": ["x", "y", "grip"]}},
        WRIST: camera,
        TOP: camera,
        "observation.state": {"dtype": "float32", "shape": [2], "names": ["a", "b"]},
        "annotation.human.words": {"dtype": "int64", "shape": [1]},
        "timestamp": {"dtype": "float32", "shape": [1], "names": None},
    }
    for key in ("frame_index", "episode_index", "index", "task_index"):
        features[key] = {"dtype": "int64", "shape": [1], "names": None}
    tables, rows, stats = [], [], []
    for number, run in enumerate(runs):
        steps = np.arange(len(run))
        action = np.array([[n, -n, 1] for n in run], np.float32)
        columns = {
            "action": pa.FixedSizeListArray.from_arrays(action.ravel(), 3),
            "observation.state": pa.FixedSizeListArray.from_arrays(action[:, :2].ravel(), 2),
            "annotation.human.words": np.where(steps < 4, 1, 2),
            "timestamp": (steps / FPS).astype(np.float32),
            "frame_index": steps,
            "episode_index": steps * 0 + number,
            "index": starts[number] + steps,
            "task_index": steps * 0 + 2 + number,
        }
        tables.append(pa.table(columns))
        rows.append({"episode_index": number, "tasks": [tasks[2 + number]], "length": len(run), "by": "Ada"})
        # Not the frames' true statistics, so that it shows whether they were kept.
        names = list(STATISTICS)[: None if is_v3 else 4]
        made_up = {name: [[[STATISTICS[name] / (1 + number)]]] * 3 for name in names} | {"count": [5]}
        moments = {name: getattr(action, name)(0).tolist() for name in names[:4]}
        stats.append({TOP: made_up, WRIST: made_up, "action": moments | {"count": [len(run)]}})

    (folder / "meta").mkdir(parents=True)
    info = {"codebase_version": version, "robot_type": "so101", "fps": FPS, "total_episodes": len(runs)}
    info |= {"total_frames": int(starts[-1]), "total_tasks": len(tasks), "chunks_size": 1000, "lab": "ours"}
    if is_v3:
        info["data_path"] = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        for number, row in enumerate(rows):
            row |= {"data/chunk_index": 0, "data/file_index": 0}
            for key in (TOP, WRIST):
                row |= {f"videos/{key}/chunk_index": 0, f"videos/{key}/file_index": 0}
                row[f"videos/{key}/from_timestamp"] = starts[number] / FPS
                row[f"videos/{key}/to_timestamp"] = starts[number + 1] / FPS
            row |= {f"stats/{key}/{n}": value for key, of in stats[number].items() for n, value in of.items()}
        _write_table(folder / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(rows))
        _write_table(folder / "data/chunk-000/file-000.parquet", pa.concat_tables(tables))
        _write_table(
            folder / "meta/tasks.parquet", pa.table({"task_index": range(len(tasks)), "task": tasks})
        )
        videos = {
            "videos/{}/chunk-000/file-000.mp4": [[n for run in runs for n in run]] if as_one_run else runs
        }
    else:
        info["data_path"] = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for number, table in enumerate(tables):
            _write_table(folder / f"data/chunk-000/episode_{number:06d}.parquet", table)
        lines = {
            "episodes": rows,
            "episodes_stats": [{"episode_index": n, "stats": of} for n, of in enumerate(stats)],
            "tasks": [{"task_index": n, "task": task} for n, task in enumerate(tasks)],
        }
        for name, entries in lines.items():
            (folder / f"meta/{name}.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
        videos = {f"videos/chunk-000/{{}}/episode_{n:06d}.mp4": [run] for n, run in enumerate(runs)}
    for name, in_file in videos.items():
        write_video(folder / name.format(TOP), in_file, encoder, **video)
        (folder / name.format(WRIST)).parent.mkdir(parents=True, exist_ok=True)
        (folder / name.format(WRIST)).write_bytes((folder / name.format(TOP)).read_bytes())
    info |= {"splits": {"train": f"0:{len(runs)}"}, "features": features}
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder


def _write_table(file, table):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, file)


def info_of(folder):
    return json.loads((folder / "meta/info.json").read_text())


def json_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def episodes_of(folder):
    """The rows of the table of episodes. Their statistics are under keys such as stats/action/min."""
    if info_of(folder)["codebase_version"] == "v3.0":
        return pq.read_table(sorted(folder.glob("meta/episodes/*/*")), partitioning=None).to_pylist()
    stats = (line["stats"] for line in json_lines(folder / "meta/episodes_stats.jsonl"))
    return [
        row | {f"stats/{key}/{name}": value for key, of in own.items() for name, value in of.items()}
        for row, own in zip(json_lines(folder / "meta/episodes.jsonl"), stats, strict=True)
    ]


def data_of(folder):
    return pq.read_table(sorted(folder.glob("data/*/*")), partitioning=None).to_pydict()


def sentences_of(folder, column="task_index"):
    file = folder / "meta/tasks.jsonl"
    tasks = json_lines(file) if file.exists() else pq.read_table(file.with_suffix(".parquet")).to_pylist()
    return [tasks[index]["task"] for index in data_of(folder)[column]]


def frames_of(folder, camera=TOP, form="rgb24"):
    """Every row's frame. Seeking for some as a trainer does must give the same."""
    info, times, frames = info_of(folder), iter(data_of(folder)["timestamp"]), []
    for row in episodes_of(folder):
        fields = {name: row.get(f"videos/{camera}/{name}") for name in ("chunk_index", "file_index")}
        name = info["video_path"].format(video_key=camera, episode_chunk=0, **fields, **row)
        with av.open(folder / name) as video:
            stream = video.streams.video[0]
            stream.codec_context.thread_count = 1
            whole = list(video.decode(stream))
            assert len(whole) == stream.frames
            # FFmpeg cannot seek to a frame that is stored after a keyframe and shown before it.
            can_seek = all(
                after.pict_type != av.video.frame.PictureType.I
                or frame.pict_type != av.video.frame.PictureType.B
                for frame, after in itertools.pairwise(whole)
            )
            for _ in range(row["length"]):
                time = row.get(f"videos/{camera}/from_timestamp", 0) + next(times)
                (frame,) = (frame for frame in whole if abs(frame.time - time) < 1e-4)
                frames.append(frame.to_ndarray(format=form))
                if can_seek and len(frames) % 4 == 0:
                    video.seek(frame.pts, stream=stream)
                    sought = next(found for found in video.decode(stream) if found.pts == frame.pts)
                    np.testing.assert_array_equal(sought.to_ndarray(format=form), frames[-1])
    return frames
