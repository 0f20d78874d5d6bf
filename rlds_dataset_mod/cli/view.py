"""`rlds-mod view`."""

from __future__ import annotations

import argparse
import dataclasses
from contextlib import suppress
from typing import TYPE_CHECKING

from rlds_dataset_mod.cli.flags import dataset_of, options_of
from rlds_dataset_mod.cli.scan import add_scan_flags, open_with_roles
from rlds_dataset_mod.console import Console

if TYPE_CHECKING:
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
    pipeline, roles = open_with_roles(arguments, None, console)
    source = pipeline.source
    playback = Playback(source, roles, _chain(arguments, console) if arguments.mods else None)
    scan = LiveScan(
        pipeline,
        roles,
        deep=arguments.deep,
        keeps_common=arguments.all_findings,
        saved=read_scan(locate(arguments.scan), source, console) if arguments.scan else None,
    )
    app = make_app(source, dataset_of(arguments), arguments.mods or "", scan, playback)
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


def _chain(arguments: argparse.Namespace, console: Console) -> Chain:
    from rlds_dataset_mod.pipeline.opening import open_pipeline

    options = dataclasses.replace(options_of(arguments), on_error="skip")
    chain = (
        open_pipeline(dataset_of(arguments), arguments.data_dir, arguments.mods, options, console)
        .decided()
        .chain
    )
    if chain.is_sequential:
        console.warn("a mod carries state between episodes, which it sees here in the order you open them.")
    return chain
