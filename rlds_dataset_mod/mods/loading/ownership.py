"""Tells this package's code and installed libraries from the user's code."""

from __future__ import annotations

import os
import sys
import sysconfig

PACKAGE = "rlds_dataset_mod"
# Any other module directly in the package is the user's: the original has them add to mod_functions.py.
_OUR_PLAIN_MODULES = ("atomic", "console", "errors", "multithreaded_adhoc_tfds_builder")
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib") + os.sep, f"{os.sep}site-packages{os.sep}")


def module_of(value: object) -> str:
    return getattr(value, "__module__", None) or ""


def is_in_package(module_name: str) -> bool:
    return module_name.partition(".")[0] == PACKAGE


def is_our_module(module_name: str) -> bool:
    names = module_name.split(".")
    if len(names) != 2 or names[0] != PACKAGE:
        return is_in_package(module_name)
    return names[1] in _OUR_PLAIN_MODULES or hasattr(sys.modules.get(module_name), "__path__")


def is_ours(value: object) -> bool:
    return is_our_module(module_of(value))


def is_installed(file: str) -> bool:
    return any(folder in file for folder in _LIBRARY_FOLDERS)


def is_library(module_name: str) -> bool:
    if is_in_package(module_name):
        return is_our_module(module_name)
    file = getattr(sys.modules.get(module_name), "__file__", None) or ""
    is_built_in = module_name.partition(".")[0] in sys.builtin_module_names
    return is_built_in or (module_name != "__main__" and is_installed(file))
