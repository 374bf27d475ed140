"""Graphs under torch.compile, and with one of its stages or passes turned off."""

import os
import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch._dynamo

from opfuzz.core.errors import Unsupported
from opfuzz.runtime import under_test
from opfuzz.target import Tensor
from opfuzz.targets.graph.backend import Backend, Program
from opfuzz.targets.torch import dynamo
from opfuzz.targets.torch.inductor_cache import compile_into_scratch

# By stage, the back end that stops before it.
_STAGES = {
    "AOTAutograd": "eager",
    "decompositions": "aot_eager",
    "Inductor": "aot_eager_decomp_partition",
}
_PASSES = (
    *("remove_noop_ops", "constant_fold_uniform_value", "reinplace_inplaceable_ops"),
    "reorder_for_locality",
)
GENERATION = "Inductor's lowering and code generation"
_SETTINGS: Mapping[str, Mapping[str, Any]] = {
    "Inductor's pattern matcher": {"pattern_matcher": False},
    **{f"Inductor's {name}": {"disabled_passes": name} for name in _PASSES},
    "Inductor's vectorisation": {"cpp.simdlen": 1},
    "Inductor's fusion": {"max_fusion_size": 1},
    "Inductor's reuse of buffers": {"inplace_buffers": False, "allow_buffer_reuse": False},
    "Inductor's layout optimisation": {"layout_optimization": False},
    "Inductor's caches": {"force_disable_caches": True},
    GENERATION: {"force_disable_caches": True},
}
_NO_REWRITE = re.compile(
    "cache|pattern_matcher_|extern_calls|async_compile|benchmark|triton_bundler"
)


def _with_inductors_passes(graph: Any, example_inputs: Any) -> Any:
    """A back end that rewrites the graph as Inductor does, and then runs it op by op."""
    from torch._inductor import compile_fx as inductor

    def interpreted(module: Any, inputs: Any, **options: Any) -> Any:
        inductor.view_to_reshape(module)
        with torch.no_grad():
            mode = inductor.fake_tensor_prop(module, inputs)
        with inductor.V.set_fake_mode(mode):
            inductor._recursive_post_grad_passes(module, options.get("is_inference", False))
        module.recompile()
        return torch._functorch.aot_autograd.make_boxed_func(module.forward)

    return inductor.compile_fx(graph, example_inputs, inner_compile=interpreted)


class TorchBackend(Backend):
    def entry(self, program: Program, names: dict[str, Any], without: str) -> Callable[..., Any]:
        compiled = self.compiled(names["program"], program, without)
        return names["with_gradients"](compiled) if program.backward else compiled

    def _afresh(self) -> None:
        device = self.runtime.device  # type: ignore[attr-defined]
        compile_into_scratch(device, probes=not self.runtime.target.compiler)
        torch.compiler.reset()
        # What an earlier graph left in the caches must not decide this one.
        torch.compiler.config.cache_key_tag = uuid.uuid4().hex
        torch._dynamo.utils.counters.clear()

    def by_user(self, compiler: Callable[..., Any], plain: Any) -> Callable[..., Any]:
        self._afresh()
        compiled = compiler(plain)

        def call(*arguments: Any) -> Any:
            with dynamo.never_eager():
                return compiled(*arguments)

        return call

    def built_in(self, plain: Any, program: Program, without: str) -> Callable[..., Any]:
        self._afresh()
        # Inductor then counts each pattern by its name. No node has this one, so none is logged.
        os.environ.setdefault("TORCHINDUCTOR_PATTERN_MATCH_DEBUG", "no node")
        backend = (
            _with_inductors_passes if without == GENERATION else _STAGES.get(without, "inductor")
        )
        compiled = torch.compile(
            plain, backend=backend, fullgraph=True, dynamic=program.dynamic or None
        )

        def call(*arguments: Any) -> Any:
            try:
                results = compiled(*arguments)
            except torch._dynamo.exc.Unsupported as error:
                raise Unsupported("torch.compile cannot trace the program as one graph") from error
            if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
                raise Unsupported("torch.compile found nothing to compile")
            return results

        return call

    @contextmanager
    def context(self, program: Program, without: str) -> Iterator[None]:
        """The backward pass is compiled when it first runs, so the settings hold for both."""
        with ExitStack() as stack:
            if settings := _SETTINGS.get(without):
                stack.enter_context(torch._inductor.config.patch(dict(settings)))
            with under_test():
                yield

    def rewrites(self, arguments: Sequence[Any]) -> list[str]:
        counters: Mapping[str, Counter[str]] = torch._dynamo.utils.counters
        groups = [group for group in counters if group == "inductor" or "per_pattern" in group]
        names = [
            name for group in groups for name in counters[group] if not _NO_REWRITE.search(name)
        ]
        return [re.sub(r"PatternEntry_|<.*?>| at 0x\w+", " ", name).strip() for name in names]

    def parts_of(self, stage: str) -> list[str]:
        order = ["Dynamo", *_STAGES]
        if stage == order[-1]:
            # An older release has not all of the settings.
            config = torch._inductor.config
            return [
                n
                for n, keys in _SETTINGS.items()
                if all(hasattr(config, k.split(".")[0]) for k in keys)
            ]
        return [order[order.index(stage) + 1]] if stage in order else []

    def share_memory(self, a: Tensor, b: Tensor) -> bool:
        if a.untyped_storage().data_ptr() != b.untyped_storage().data_ptr():
            return False
        if a.element_size() != b.element_size():
            return True
        places = torch.arange(a.untyped_storage().nbytes() // a.element_size())
        first, second = (places.as_strided(t.shape, t.stride(), t.storage_offset()) for t in (a, b))
        return bool(torch.isin(first.reshape(-1), second.reshape(-1)).any())
