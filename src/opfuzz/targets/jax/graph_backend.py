"""Graphs under jax.jit, and with one of XLA's passes turned off."""

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

from opfuzz.runtime import under_test
from opfuzz.targets.graph.backend import Backend, Program, changes
from opfuzz.targets.xla import opcodes
from opfuzz.worker.scratch import scratch_folder

_OPTIONS: dict[str, dict[str, Any]] = {
    "XLA's YNNPACK fusions": {"xla_cpu_experimental_ynn_fusion_type": ""},
    "LLVM's optimisation": {"xla_backend_optimization_level": 0},
}
# Tried first, and also when the compiler has crashed before it could name its passes.
_USUAL = ("algsimp", "constant_folding", "fusion")


class JaxBackend(Backend):
    _passes: Sequence[str] = ()
    _texts = ("", "")

    @contextmanager
    def context(self, program: Program, without: str) -> Iterator[None]:
        jax.config.update("jax_enable_x64", program.wide)
        with jax.default_device(self.runtime.device), under_test():  # type: ignore[attr-defined]
            yield

    def built_in(self, plain: Any, program: Program, without: str) -> Callable[..., Any]:
        executables: dict[object, Any] = {}

        def call(*arguments: Any) -> Any:
            if (
                key := tuple(getattr(each, "shape", None) for each in arguments)
            ) not in executables:
                executables[key] = self._compile(jax.jit(plain).lower(*arguments), without)
            return executables[key](*arguments)

        return call

    def _compile(self, lowered: Any, without: str) -> Any:
        if without:
            disabled = {"xla_disable_hlo_passes": without.removeprefix("XLA's ")}
            return lowered.compile(_OPTIONS.get(without, disabled))
        # With this pattern XLA writes a file after each pass that changed something.
        with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
            compiled = lowered.compile({"xla_dump_to": folder, "xla_dump_hlo_pass_re": ".*"})
            names = " ".join(sorted(path.name for path in Path(folder).iterdir()))
        passes = re.findall(r"\.after_([\w-]+)\.before_", names)
        self._passes = [name for name in dict.fromkeys(passes) if name != "pipeline-start"]
        self._texts = lowered.as_text("hlo"), compiled.as_text()
        return compiled

    def rewrites(self, arguments: Sequence[Any]) -> list[str]:
        return [*self._passes, *changes(*map(opcodes, self._texts))]

    def parts_of(self, stage: str) -> list[str]:
        if stage != "XLA":
            return []
        return [*_OPTIONS, *(f"XLA's {name}" for name in dict.fromkeys((*_USUAL, *self._passes)))]
