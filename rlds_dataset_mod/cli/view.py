"""`rlds-mod view`."""

from __future__ import annotations

import argparse
from contextlib import suppress
from typing import TYPE_CHECKING

from rlds_dataset_mod.cli.scan import add_scan_flags, open_with_roles
from rlds_dataset_mod.console import Console
from rlds_dataset_mod.errors import RldsModError

if TYPE_CHECKING:
    from rlds_dataset_mod.formats.source import Source
    from rlds_dataset_mod.mods.chain import Chain

_MAX_PORT = 65535


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scan_flags(parser)
    parser.add_argument(
        "--port", type=_port, help="The port on 127.0.0.1. Default: 8765, or the next free one."
    )
    parser.add_argument(
        "--scan", metavar="FILE", help="Show this table from `rlds-mod scan`; do not scan again."
    )
    parser.add_argument("--mods", help="Comma list of mods, whose result plays beside each episode.")
    parser.add_argument("--plugin", action="append", default=[], help="A Python file that adds mods.")


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) <= _MAX_PORT):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {_MAX_PORT}")
    return int(text)


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.reports.scan.table import read_scan
    from rlds_dataset_mod.storage import locate
    from rlds_dataset_mod.viewer.app import make_app
    from rlds_dataset_mod.viewer.live_scan import LiveScan
    from rlds_dataset_mod.viewer.playback import Playback
    from rlds_dataset_mod.viewer.server import LOOPBACK, open_server

    console = Console()
    source, roles = open_with_roles(arguments, console)
    playback = Playback(source, roles, _chain(arguments, source, console) if arguments.mods else None)
    scan = LiveScan(
        source,
        roles,
        deep=arguments.deep,
        keeps_common=arguments.all_findings,
        n_workers=arguments.n_workers,
        saved=read_scan(locate(arguments.scan), source, console) if arguments.scan else None,
    )
    app = make_app(source, arguments.dataset, arguments.mods or "", scan, playback)
    with open_server(app, arguments.port) as server, suppress(KeyboardInterrupt):
        port = server.server_port
        console.say(
            f"\nOpen http://{LOOPBACK}:{port}/ in a browser. Ctrl-C stops the viewer.\n"
            f"From another computer, first run there: ssh -N -L {port}:{LOOPBACK}:{port} USER@THIS_MACHINE"
        )
        scan.start()
        server.serve_forever()
    scan.stop()
    return 0


def _chain(arguments: argparse.Namespace, source: Source, console: Console) -> Chain:
    from rlds_dataset_mod.jobs.fitting import fit_mods
    from rlds_dataset_mod.mods.deciding import DecidingFilter, fitted_to_splits
    from rlds_dataset_mod.mods.loading.choice import choose_mods
    from rlds_dataset_mod.mods.loading.plugins import Plugin

    for path in arguments.plugin:
        Plugin.read(path).load()
    chosen = choose_mods(arguments.mods)
    if deciding := [item.name for item in chosen if isinstance(item.mod, DecidingFilter)]:
        raise RldsModError(
            f"The viewer runs mods on one episode at a time, but {deciding[0]} must look at them all. "
            "Leave it out here, or write the dataset with `rlds-mod modify` and view that."
        )
    present = [shard for shards in source.splits.values() for shard in shards if shard.size]
    chain = fit_mods(source, present, fitted_to_splits(chosen, source, source.splits), console)
    if chain.is_sequential:
        console.warn("a mod carries state between episodes, which it sees here in the order you open them.")
    return chain
