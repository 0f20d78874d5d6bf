"""Files of users' mods."""

from __future__ import annotations

import hashlib
import linecache
import os
import sys
import types
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import decode_source

import rlds_dataset_mod
from rlds_dataset_mod.console import warn
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.loading.table import mod_table

# Digests. A plugin that runs again may find that its mods are there already.
_have_added_mods: set[str] = set()


@dataclass(frozen=True)
class Plugin:
    """Holds the text, so that every worker runs the code that the job started with, on any machine."""

    path: str
    source: bytes

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Plugin:
        full_path = os.path.abspath(os.path.expanduser(path))
        try:
            with open(full_path, "rb") as file:
                return cls(full_path, file.read())
        except OSError as error:
            raise RldsModError(f"Cannot read the plugin {path}: {error.strerror}.") from None

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source).hexdigest()[:16]

    @property
    def module_name(self) -> str:
        return f"rlds_mod_plugin_{self.digest}"

    def load(self, in_worker: bool = False) -> None:
        """Runs the file as a module, and registers the mods of a TFDS_MOD_FUNCTIONS that it assigns."""
        table = mod_table()
        before = dict(table)
        own = getattr(self._run(), "TFDS_MOD_FUNCTIONS", table)
        if not isinstance(own, Mapping) or not all(isinstance(name, str) for name in own):
            raise RldsModError(f"plugin {self.path}: TFDS_MOD_FUNCTIONS must be a dict from names to mods.")
        table.update(own)
        if mod_table() != before:
            _have_added_mods.add(self.digest)
        elif self.digest not in _have_added_mods and not in_worker:
            warn(f'the plugin {self.path} adds no mod. Register one as TFDS_MOD_FUNCTIONS["name"] = Class.')

    def _run(self) -> types.ModuleType:
        """As with a script, the file can import the modules beside it."""
        folder = os.path.dirname(self.path)
        if folder not in sys.path:
            sys.path.append(folder)
        # The file of a fork of the original imports those as parts of this package.
        if os.path.basename(folder) == rlds_dataset_mod.__name__ and folder not in rlds_dataset_mod.__path__:
            rlds_dataset_mod.__path__.append(folder)
        module = sys.modules[self.module_name] = types.ModuleType(self.module_name)
        module.__file__ = self.path
        with blame(f"plugin {self.path}"):
            code = compile(self.source, self.path, "exec", dont_inherit=True)
            # Tracebacks and TensorFlow's AutoGraph read the text from these, even without the file.
            text = decode_source(self.source)
            vars(module)["__loader__"] = types.SimpleNamespace(get_source=lambda name: text)
            lines = text.splitlines(keepends=True)
            linecache.cache[self.path] = (len(self.source), None, lines, self.path)
            exec(code, vars(module))
        return module
