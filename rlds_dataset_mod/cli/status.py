"""Turns the way a command ended into one message and an exit status."""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
from collections.abc import Callable

from rlds_dataset_mod.console import Console, show, warnings_sent_to
from rlds_dataset_mod.errors import RldsModError, out_of_memory


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which gets the same clean-up as Ctrl-C."""


def _terminate(signal_number: int, frame: object) -> None:
    raise _Terminated


def exit_status(command: Callable[[], int]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Users' text must not end a run on an ASCII terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    handles_signals = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, _terminate) if handles_signals else None
    try:
        with warnings_sent_to(Console().warn):  # One Console, so that each is printed once.
            return command()
    except BrokenPipeError:  # The reader of our output, such as `head`, has left.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (RldsModError, OSError, MemoryError, ImportError) as error:
        show(f"Error: {describe(error)}", on_stderr=True)
        return 1
    except KeyboardInterrupt as interrupt:
        show("\nStopped before the end. Run the same command to finish.", on_stderr=True)
        return 128 + (signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT)
    finally:
        if previous is not None:
            signal.signal(signal.SIGTERM, previous)


def describe(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return str(out_of_memory())
    if isinstance(error, ImportError):
        return f"A library cannot be loaded: {error}"
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error)
