"""Files of users' mods."""

from __future__ import annotations

import hashlib
import linecache
import os
import sys
import types
from dataclasses import dataclass
from importlib.util import decode_source

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.blame import blame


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

    def load(self) -> None:
        """Runs the file as a module; as with a script, it can import the modules beside it."""
        if os.path.dirname(self.path) not in sys.path:
            sys.path.append(os.path.dirname(self.path))
        module = sys.modules[self.module_name] = types.ModuleType(self.module_name)
        module.__file__ = self.path
        with blame(f"plugin {self.path}"):
            code = compile(self.source, self.path, "exec", dont_inherit=True)
            # Tracebacks and TensorFlow's AutoGraph read the text from here.
            lines = decode_source(self.source).splitlines(keepends=True)
            linecache.cache[self.path] = (len(self.source), None, lines, self.path)
            exec(code, vars(module))
