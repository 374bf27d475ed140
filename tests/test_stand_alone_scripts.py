"""What is copied into stand-alone scripts is whole, and needs no opfuzz."""

import builtins
import runpy
import symtable
import sys
from dataclasses import replace

import pytest

from opfuzz.catalogue import catalogue
from opfuzz.registry import built_in_targets
from opfuzz.repro.scripts import kernel_code
from opfuzz.repro.source import inlined, source_of
from support import write

GIVEN = {"np", "kernel", "storage", "as_list", "ATTRS", "DEVICE", "THREADS", "BUILT_IN"}
SCRIPTED = [target for target in built_in_targets().values() if target.script]


def undefined_names(code):
    tables, used = [symtable.symtable(code, "script", "exec")], set()
    defined = {s.get_name() for s in tables[0].get_symbols() if s.is_assigned() or s.is_imported()}
    for table in tables:
        tables += table.get_children()
        used |= {s.get_name() for s in table.get_symbols() if s.is_global()}
    return used - defined - set(vars(builtins))


@pytest.mark.parametrize("target", SCRIPTED, ids=lambda target: target.name)
def test_every_name_in_a_targets_scripts_is_defined(target):
    for op, binding in target.bindings.items():
        ways = {**binding.implementations, **binding.on_gpu.get("implementations", {})}
        functions = {binding.function, *(way.function for way in ways.values())}
        for function in functions if catalogue()[op].kind == "kernel" else ():
            code = inlined(f"{kernel_code(replace(binding, function=function))}\n{target.script}")
            assert undefined_names(code) <= GIVEN, op
            assert "opfuzz" not in code, op


def test_a_packages_own_helpers_are_copied_and_others_imported(tmp_path, monkeypatch):
    write(tmp_path / "acme/__init__.py", "")
    write(tmp_path / "acme/helpers.py", "import math\nSIDE = 2\ndef root(x): return math.sqrt(x)")
    bindings = """
        from functools import cache
        from opfuzz.target import binds
        from .helpers import SIDE, root as square_root

        @cache
        def side(): return SIDE

        @binds()
        def scaled(x: float) -> float: return square_root(x) * side()
        """
    write(tmp_path / "acme/bindings.py", bindings)
    monkeypatch.syspath_prepend(tmp_path)
    code = source_of(runpy.run_module("acme.bindings")["scaled"])
    for name in [name for name in sys.modules if name.split(".")[0] == "acme"]:
        del sys.modules[name]
    assert "acme" not in code and "helpers" not in code and "binds" not in code
    copied = runpy.run_path(str(write(tmp_path / "copy.py", code)))
    assert copied["scaled"](9) == 6
    assert copied["side"].cache_info().misses == 1
