"""Packs named folders into TFRecord files, one Example for each name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from rlds_dataset_mod.console import Console, counted, format_bytes
from rlds_dataset_mod.engine.cores import usable_cores
from rlds_dataset_mod.engine.workers import run_tasks
from rlds_dataset_mod.errors import DataError, RldsModError, listed
from rlds_dataset_mod.record_tools.deflating import ChunkDeflater, ChunkJoiner, Compression, DeflatedChunk
from rlds_dataset_mod.record_tools.fields import Features, Field, Pixels
from rlds_dataset_mod.record_tools.pairing import pair_files
from rlds_dataset_mod.record_tools.staging import staged
from rlds_dataset_mod.records.example import join_example
from rlds_dataset_mod.records.framing import write_record
from rlds_dataset_mod.storage import locate

_CHUNK_BYTES = 2 << 20
_MAX_CHUNK_SAMPLES = 256
_SAMPLES_TO_MEASURE = 16


@dataclass(frozen=True)
class Layout:
    """What goes where. With `one_size`, the pixels of all folders must agree, not only those of each."""

    fields: Sequence[Field]
    outputs: Sequence[Path]
    compression: Compression = "none"
    one_size: bool = False


@dataclass(frozen=True)
class _PackTask:
    number: int
    samples: list[tuple[str, ...]]

    def __str__(self) -> str:
        return f"the files from {self.samples[0][0]} on" if self.samples else "an empty file"


def numbered(prefix: Path, count: int, extension: str, console: Console) -> list[Path]:
    """The names of `count` outputs. Warns of other files that a glob for them would also find."""
    outputs = [Path(f"{prefix}{index:0{len(str(count))}}{extension}") for index in range(count)]
    pattern = re.compile(rf"{re.escape(prefix.name)}\d+{re.escape(extension)}")
    alike = set(filter(pattern.fullmatch, locate(prefix.parent).listing()))
    if strays := sorted(alike - {output.name for output in outputs}):
        console.warn(f"{prefix.parent} also holds {listed(strays, 5)}, which this run does not replace.")
    return outputs


def pack(layout: Layout, console: Console, n_workers: int | None = None, overwrite: bool = False) -> None:
    _check(layout)
    samples = pair_files([field.folder for field in layout.fields], console)
    fields = _with_sizes(layout, samples[0])
    tasks, tasks_per_output = _plan(fields, samples, len(layout.outputs))
    if n_workers is None:
        # Sending a file's bytes between processes costs more than framing them.
        is_copy = layout.compression == "none" and not any(isinstance(field, Pixels) for field in fields)
        n_workers = 1 if is_copy else usable_cores()
    work = partial(_make_chunk, fields, layout.compression)
    with (
        staged(layout.outputs, overwrite) as paths,
        console.progress(len(samples), "records") as advance,
        closing(run_tasks(work, tasks, min(n_workers, len(tasks)))) as results,
    ):
        chunks = _in_order(result for _, result in results)
        for path, count in zip(paths, tasks_per_output, strict=True):
            with locate(path).create() as sink:
                joiner = ChunkJoiner(sink, layout.compression)
                for number, chunk in islice(chunks, count):
                    joiner.add(chunk)
                    advance(len(tasks[number].samples))
                joiner.finish()
    size = format_bytes(sum(output.stat().st_size for output in layout.outputs))
    where = " ... ".join(dict.fromkeys(map(str, (layout.outputs[0], layout.outputs[-1]))))
    console.say(f"Wrote {counted(len(samples), 'record')} ({size}) to {where}")


def _check(layout: Layout) -> None:
    names = [field.name for field in layout.fields]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise RldsModError(f"Each folder needs its own name, but more than one is called {listed(repeated)}.")
    for output in layout.outputs:
        if output.is_dir():
            raise RldsModError(f"{output} is a folder; the output must be a file.")
    for field in layout.fields:
        # It could replace an input, and the next run would take it for one.
        is_of_input_type = field.folder.takes(layout.outputs[0].suffix)
        if is_of_input_type and locate(field.folder.path).contains(locate(layout.outputs[0])):
            raise RldsModError(f"{layout.outputs[0]} lies inside {field.folder.path}, which is being packed.")


def _with_sizes(layout: Layout, first_sample: tuple[str, ...]) -> list[Field]:
    return [
        field.sized_like(first_sample[0] if layout.one_size else path) if isinstance(field, Pixels) else field
        for field, path in zip(layout.fields, first_sample, strict=True)
    ]


def _plan(
    fields: list[Field], samples: list[tuple[str, ...]], outputs: int
) -> tuple[list[_PackTask], list[int]]:
    """The tasks, and how many belong to each output. They do not depend on the number of workers."""
    measured = samples[:: max(1, len(samples) // _SAMPLES_TO_MEASURE)]
    sample_bytes = sum(os.path.getsize(path) for sample in measured for path in sample) // len(measured)
    pixel_bytes = sum(f.size[0] * f.size[1] * f.channels for f in fields if isinstance(f, Pixels))
    length = max(1, min(_MAX_CHUNK_SAMPLES, _CHUNK_BYTES // max(sample_bytes, pixel_bytes, 1)))
    tasks: list[_PackTask] = []
    counts = []
    for output in range(outputs):
        dealt = samples[output::outputs]
        starts = range(0, len(dealt) or 1, length)  # An empty GZIP file still needs one chunk.
        for start in starts:
            tasks.append(_PackTask(len(tasks), dealt[start : start + length]))
        counts.append(len(starts))
    return tasks, counts


def _make_chunk(fields: list[Field], compression: Compression, task: _PackTask) -> tuple[int, DeflatedChunk]:
    deflater = ChunkDeflater(compression)
    for sample in task.samples:
        features: Features = {}
        for field, path in zip(fields, sample, strict=True):
            features.update(field.encode(path))
        try:
            write_record(deflater, join_example(features))
        except DataError as error:
            raise DataError(f"{listed(sample)}: {error}.") from None
    return task.number, deflater.finish()


def _in_order(results: Iterable[tuple[int, DeflatedChunk]]) -> Iterator[tuple[int, DeflatedChunk]]:
    early: dict[int, DeflatedChunk] = {}
    expected = 0
    for number, chunk in results:
        early[number] = chunk
        while expected in early:
            yield expected, early.pop(expected)
            expected += 1
