"""TFDS's way to name part of a split, such as `train[:10%]`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.source import Source

_BOUND = r"(?:(-?[\d_.]+)(%|shard)?)?"
_SLICE = re.compile(rf"{_BOUND}:{_BOUND}")
_ONE_SHARD = re.compile(r"(-?\d+)shard")
_EXAMPLES = "Write it as train[:100], train[-10%:], train[25%:75%] or train[2shard]."


def split_terms(texts: Iterable[str]) -> list[tuple[str, str | None]]:
    """Each split's name, with what stands in its brackets if it has any. `+` joins terms, as in TFDS."""
    terms: list[tuple[str, str | None]] = []
    for term in (part.strip() for text in texts for part in text.split("+")):
        match = re.fullmatch(r"([^\[]+)\[(.*)\]", term)
        terms.append((match[1], match[2].replace(" ", "")) if match else (term, None))
    return terms


def slices_in(texts: Iterable[str]) -> list[str]:
    """The terms that limit a split, in one spelling and order."""
    terms = split_terms(texts)
    if ("all", None) in terms:
        return []
    return sorted({f"{name}[{bounds}]" for name, bounds in terms if bounds and (name, None) not in terms})


def chosen_ranges(source: Source, texts: Sequence[str]) -> dict[str, list[range]]:
    """The indexes that `texts` name in each split: in the source's order, and each of them once."""
    terms: list[tuple[str, str | None]] = []
    for text in texts or source.splits:
        if text in source.splits:
            terms.append((text, None))
        else:
            terms += split_terms(source.splits if text == "all" else [text])
    ranges = {}
    for split, shards in source.choose_splits(name for name, _ in terms).items():
        lengths = [shard.episodes for shard in shards]
        ranges[split] = _union(
            range(sum(lengths)) if bounds is None else _resolve(split, bounds, lengths)
            for name, bounds in terms
            if name == split
        )
    return ranges


def _resolve(split: str, bounds: str, shard_lengths: Sequence[int]) -> range:
    term, total = f"{split}[{bounds}]", sum(shard_lengths)
    try:
        start, stop = _positions(bounds, shard_lengths)
    except (ValueError, OverflowError):
        raise RldsModError(f"{term} is not a slice of a split. {_EXAMPLES}") from None
    if max(abs(start), abs(stop)) > total:
        raise RldsModError(f"{term} reaches past the {counted(total, 'episode')} of {split}.")
    if chosen := range(total)[start:stop]:
        return chosen
    raise RldsModError(f"{term} holds none of the {counted(total, 'episode')} of {split}.")


def _positions(bounds: str, shard_lengths: Sequence[int]) -> tuple[int, int]:
    """The start and the stop in episodes. A negative one counts from the end."""
    total = sum(shard_lengths)
    if one := _ONE_SHARD.fullmatch(bounds):
        bounds = f"{one[1]}shard:{int(one[1]) + 1 or ''}"
    match = _SLICE.fullmatch(bounds)
    if not match or len(units := {match[2], match[4]} - {None}) > 1:
        raise ValueError(bounds)

    def position(number: str) -> int:
        if "%" in units:
            rounded = round(float(number) * total / 100)  # Halves go to the even number, as in TFDS.
            # TFDS forgets the sign of a share that rounds to 0, and reads all of 7 episodes for [-5%:].
            return total if float(number) < 0 and not rounded else rounded
        return sum(shard_lengths[: int(number)]) if units else int(number)

    return position(match[1]) if match[1] else 0, position(match[3]) if match[3] else total


def _union(ranges: Iterable[range]) -> list[range]:
    joined: list[range] = []
    for part in sorted(ranges, key=lambda part: part.start):
        if joined and part.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, part.stop))
        else:
            joined.append(part)
    return joined
