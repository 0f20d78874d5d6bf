"""Converts the datasets of a mix one after another, whatever becomes of each."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.run import run_job
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mixes.check import check_entry, plan_entry
from rlds_dataset_mod.mixes.entry import MixEntry, choose_entries
from rlds_dataset_mod.mixes.mix_file import read_mix
from rlds_dataset_mod.mixes.outcome import Outcome, describe_failures, plan_table, result_table
from rlds_dataset_mod.mixes.packaged import caveat, find_mix
from rlds_dataset_mod.mods.loading.fingerprint import ignoring_changes_by_the_run
from rlds_dataset_mod.pipeline.opening import load_plugins
from rlds_dataset_mod.storage import Location, PathLike, locate

_Step = Callable[[MixEntry, Location | None, Options, Console], Outcome]
_TO_DO = ("to_convert", "to_resume")


def convert_mix(
    mix: PathLike,
    target_dir: PathLike | None,
    data_dir: PathLike | None,
    only: Sequence[str] | None,
    skip: Sequence[str],
    options: Options,
) -> list[Outcome]:
    """Returns each dataset's outcome, failures included. A mistake in the mix raises before any work."""
    if not target_dir and not options.dry_run:
        raise RldsModError("Say where the new datasets go with --target_dir.")
    if data_dir == "":
        raise RldsModError("--data_dir is empty. Name a folder, or leave the flag out.")
    load_plugins(options)
    for name in only or ():
        if name != "bridge" and (reason := caveat(mix, name)):
            raise RldsModError(f"--only={name}: {reason}")
    target = locate(target_dir) if target_dir else None
    entries = choose_entries(read_mix(find_mix(mix), data_dir, target), only, skip)

    run = _MixRun(target, options)
    planned = run.check(entries)
    for outcome in planned:
        if not outcome.summary and (warning := caveat(mix, outcome.entry.name)):
            run.console.warn(warning)
    if options.dry_run or not any(outcome.status in _TO_DO for outcome in planned):
        return planned
    return run.convert(planned)


class _MixRun:
    def __init__(self, target_dir: Location | None, options: Options) -> None:
        self.target_dir, self.options = target_dir, options
        self.console = Console(options.quiet)

    def check(self, entries: Sequence[MixEntry]) -> list[Outcome]:
        self.console.say(f"Checking {counted(len(entries), 'dataset')}.")
        outcomes = [self._attempt(check_entry, entry, quiet=True) for entry in entries]
        self.console.say(plan_table(outcomes))
        return outcomes

    def convert(self, planned: Sequence[Outcome]) -> list[Outcome]:
        outcomes = {outcome.entry: outcome for outcome in planned}
        ready = [outcome.entry for outcome in planned if outcome.status in _TO_DO]
        # A run takes days, in which a download may finish or a full disk be cleared.
        blocked = [outcome.entry for outcome in planned if outcome.status == "failed"]
        if blocked:
            self.console.warn(
                f"{counted(len(blocked), 'dataset')} cannot start yet, and will be tried again last:\n"
                f"{describe_failures(planned)}"
            )
        for number, entry in enumerate([*ready, *blocked], 1):
            self.console.say(f"\n[{number}/{len(ready) + len(blocked)}] {entry}")
            if entry in blocked:
                outcomes[entry] = self._attempt(check_entry, entry, quiet=True)
            if outcomes[entry].status in _TO_DO:
                outcomes[entry] = self._attempt(_convert_entry, entry, self.options.quiet)
                if outcomes[entry].status == "failed":
                    self.console.warn(f"going on without {describe_failures([outcomes[entry]])}")
            elif outcomes[entry].status == "failed":
                self.console.say("It still cannot start.")
        results = list(outcomes.values())
        self.console.say(f"\n{result_table(results)}")
        return results

    @ignoring_changes_by_the_run()
    def _attempt(self, step: _Step, entry: MixEntry, quiet: bool) -> Outcome:
        console = _EntryConsole(quiet, label=str(entry), of_the_mix=self.console)
        try:
            return step(entry, self.target_dir, entry.options(self.options), console)
        except BrokenPipeError:
            raise
        except (RldsModError, OSError) as error:
            return Outcome(entry, "failed", error=str(error))
        except Exception:  # A bug that one dataset triggers must not stop the other datasets.
            return Outcome(entry, "failed", error=traceback.format_exc().rstrip())


def _convert_entry(
    entry: MixEntry, target_dir: Location | None, options: Options, console: Console
) -> Outcome:
    # Planned again, because the check may be days old.
    return Outcome.of(entry, run_job(plan_entry(entry, target_dir, options, console), options, console))


@dataclass(kw_only=True)
class _EntryConsole(Console):
    """Says which dataset a warning is about, and does not repeat those that its check gave."""

    label: str
    of_the_mix: Console

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        self.of_the_mix.warn(f"{self.label}: {text}")
