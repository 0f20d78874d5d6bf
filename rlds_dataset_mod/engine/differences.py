"""Says how two jobs differ."""

from __future__ import annotations

from collections.abc import Iterator

from rlds_dataset_mod.episodes.leaf import Json

_MEANINGS = {"code": "code (a hash)", "metadata": "metadata (a hash)", "inputs": "input file (a hash)"}


def describe_differences(saved: Json, current: Json) -> str:
    return "\n".join(f"  {line}" for line in _differences("", saved, current))


def _differences(where: str, saved: object, current: object) -> Iterator[str]:
    if saved == current:
        return
    if where == "mods":
        mods = [value if isinstance(value, list) else [] for value in (saved, current)]
        names = [",".join(mod["name"] for mod in of_job) for of_job in mods]
        if names[0] != names[1]:
            yield from _differences("the mods", *names)
        else:
            for old, new in zip(*mods, strict=True):
                yield from _differences(old["name"], old, new)
    elif isinstance(saved, dict) and isinstance(current, dict):
        for key in sorted(saved.keys() | current.keys()):
            yield from _differences(
                f"{where} {_MEANINGS.get(key, key)}".strip(), saved.get(key), current.get(key)
            )
    else:
        was, now = ("not set" if value is None else str(value)[:200] for value in (saved, current))
        yield f"{where}: was {was}, now {now}"
