"""The job of write_dataset: from episodes in Python, or a function that loads them, to a Job."""

from __future__ import annotations

import dataclasses
import itertools
import os
import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.python.inference import Inferred, infer
from rlds_dataset_mod.formats.python.overrides import Overrides
from rlds_dataset_mod.formats.python.recording import FLAGS, STEPS, Recording, flatten, measure, with_flags
from rlds_dataset_mod.formats.python.source import (
    NOWHERE,
    EpisodeShard,
    Fetch,
    Given,
    PythonSource,
    content_stamp,
    files_stamp,
)
from rlds_dataset_mod.formats.source import VERSION, DatasetName, Shard
from rlds_dataset_mod.jobs.rewrite import Rewrite, require_target, with_sink
from rlds_dataset_mod.jobs.write_stream import Stream, refuse_for_iterator
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.loading.choice import Mods, choose_mods
from rlds_dataset_mod.mods.loading.fingerprint import fingerprint
from rlds_dataset_mod.mods.loading.shipping import Shippable
from rlds_dataset_mod.pipeline.opening import load_plugins, pipeline_over
from rlds_dataset_mod.storage import PathLike

Load = Callable[[Any], object]

_EPISODES_FOR_A_DRY_RUN = 3
_FILLED_IN = dict(zip(FLAGS, ("on the first step", "on the last step", "on the last step"), strict=True))


@dataclass(frozen=True, kw_only=True)
class WriteRequest:
    splits: dict[str, Iterable[object]]
    name: str
    version: str
    description: str | None
    load: Load | None
    features: Mapping[str, object] | None
    is_stream: bool  # Whether the episodes can be read only once.


@dataclass(frozen=True)
class _Loaded:
    load: Shippable[Load]
    item: object
    overrides: Overrides

    @property
    def label(self) -> str:
        return os.fspath(self.item) if isinstance(self.item, str | os.PathLike) else repr(self.item)[:200]

    def __call__(self) -> Recording:
        with blame(f"load({self.label})"):
            episode = self.load.open()(self.item)
            if not isinstance(episode, Mapping):
                raise RldsModError(
                    f"it must return one episode as a dict, not {type(episode).__name__}. For a file of "
                    "several episodes, pass a (path, key) pair for each."
                )
            return flatten(episode, self.overrides.leaves_out)


def plan_write(
    request: WriteRequest,
    target_dir: PathLike | None,
    mods: Mods | None,
    options: Options,
    console: Console,
    threads: int,
) -> Rewrite:
    """For a stream, the job's spans are the episodes read so far, and `threads` encode the frames."""
    _check_names(request)
    overrides = Overrides.parse(request.features)
    require_target(target_dir, options)
    plugins, chosen = load_plugins(options), choose_mods(mods)
    iterators: dict[str, Iterator[Fetch]] = {}
    fetches: dict[str, list[Fetch]]
    identity: Json = {"features": fingerprint(overrides.by_pattern)} if overrides.by_pattern else {}
    if request.load:
        origin = f"load={getattr(request.load, '__name__', 'a function')}"
        items = {split: list(given) for split, given in request.splits.items()}
        # Both before its first call, which may open files or fill caches.
        identity |= {"code": fingerprint(request.load), "inputs": fingerprint(items)}
        load = Shippable(request.load, [request.load], plugins)
        if options.local_workers > 1 or options.executor != "local" or options.devices:
            _check_can_be_sent(load, items)
        fetches = {split: [_Loaded(load, item, overrides) for item in items[split]] for split in items}
    else:
        origin = "an iterator" if request.is_stream else "a list"
        iterators = {
            split: _given(episodes, overrides, request.is_stream)
            for split, episodes in request.splits.items()
        }
        if request.is_stream:
            fetches = _first_episodes(iterators, options)
        else:
            fetches = {split: list(given) for split, given in iterators.items()}

    inferred, first = _infer_from_first(fetches, overrides, options)
    first_size = measure(first)[0]
    filled_in = {(STEPS, flag): f"filled in: true {_FILLED_IN[flag]}" for flag in FLAGS}
    table = inferred.table({path: text for path, text in filled_in.items() if path not in first})
    info = {"name": request.name, "version": request.version, "description": request.description}
    source = PythonSource(
        folder=NOWHERE,
        name=DatasetName(request.name, None, request.version),
        schema=inferred.schema,
        splits={
            split: [_shard(split, index, fetch, first_size, inferred) for index, fetch in enumerate(given)]
            for split, given in fetches.items()
        },
        info={key: value for key, value in info.items() if value},
        given_fps=options.fps,
        notes=[f"Features, inferred from the first episode (overrule them with features=):\n{table}"],
        warnings=inferred.warnings,
        origin=origin,
        is_counted=not request.is_stream,
        request=identity,
    )
    pipeline, job = rewrite = with_sink(
        pipeline_over(source, chosen, plugins, options, console, target_dir), target_dir
    )
    if not request.is_stream:
        return rewrite
    if job.decide:
        refuse_for_iterator("A mod that looks at every episode first")
    if options.dry_run:
        console.say("An iterator cannot be counted, so the estimates are for its first episodes only.")
        return rewrite
    rest = {
        split: itertools.islice(itertools.chain(fetches[split], iterators[split]), options.max_episodes)
        for split in job.shards
    }
    is_sequential = pipeline.chain.is_sequential
    stream = Stream(rest, inferred.features, None if is_sequential else first_size, threads, console)
    return Rewrite(pipeline, dataclasses.replace(job, stream=stream.run))


def _check_names(request: WriteRequest) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", request.name):
        raise RldsModError(
            f"name={request.name!r}: TFDS opens only names of lower-case letters, digits and underscores "
            "that start with a letter."
        )
    if not VERSION.fullmatch(request.version):
        raise RldsModError(f"version={request.version!r} is not a version such as 1.0.0.")
    for split in request.splits:
        if not re.fullmatch(r"[\w-]+", split, re.ASCII) or split.lower() == "all":
            raise RldsModError(
                f"{split!r} cannot name a split: TFDS takes letters, digits, _ and -, and reserves 'all'."
            )


def _check_can_be_sent(load: Shippable[Load], items: dict[str, list[object]]) -> None:
    pickle.dumps(load)  # It keeps what it packs.
    try:
        pickle.dumps(items)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise RldsModError(
            f"The arguments of load cannot be sent to worker processes ({error}). Pass paths, numbers or "
            "tuples of them, or n_workers=1."
        ) from None


def _given(episodes: Iterable[object], overrides: Overrides, is_stream: bool) -> Iterator[Fetch]:
    for episode in episodes:
        if isinstance(episode, str | os.PathLike):
            raise RldsModError(f"{episode} is not an episode. To write episodes from files, pass load=.")
        yield Given(episode, overrides, may_change=is_stream)


def _first_episodes(iterators: dict[str, Iterator[Fetch]], options: Options) -> dict[str, list[Fetch]]:
    """Enough to plan with. Only one iterator is started, since they may share a robot or a simulator."""
    found: dict[str, list[Fetch]] = {split: [] for split in iterators}
    wanted = _EPISODES_FOR_A_DRY_RUN if options.dry_run else 1
    for split in _chosen_splits(iterators, options):
        for fetch in iterators[split]:
            found[split].append(fetch)
            wanted -= options.on_error != "skip" or bool(content_stamp(fetch)[1])
            if not wanted:
                break
        if found[split]:
            break
    return found


def _chosen_splits(splits: Iterable[str], options: Options) -> list[str]:
    """All of them if none of the names is known, which planning then reports."""
    names = [name.partition("[")[0] for name in options.splits]
    return [split for split in splits if split in names] or list(splits)


def _infer_from_first(
    fetches: dict[str, list[Fetch]], overrides: Overrides, options: Options
) -> tuple[Inferred, Recording]:
    problem = "There are no episodes to write."
    for split in _chosen_splits(fetches, options):
        for index, fetch in enumerate(fetches[split]):
            try:
                recording = fetch()
                return infer(with_flags(recording), overrides), recording
            except DataError as error:
                label = f" ({fetch.label})" if isinstance(fetch, _Loaded) else ""
                problem = f"Cannot write split {split}, episode {index}{label}: {error}."
                if options.on_error != "skip":
                    raise DataError(problem) from None
    raise RldsModError(problem)


def _shard(split: str, index: int, fetch: Fetch, first_size: int, inferred: Inferred) -> Shard:
    if isinstance(fetch, _Loaded):
        size, stamp, label = first_size, files_stamp(fetch.item), fetch.label
    else:
        (size, stamp), label = content_stamp(fetch), ""
    location = NOWHERE / (os.path.basename(label) or str(index))
    return EpisodeShard(location, split, 1, index, size, stamp, inferred.features, fetch, label)
