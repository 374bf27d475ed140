"""Inductor keeps every graph on disk for good, and a search compiles new shapes all night."""

import os
from functools import cache

import torch

from opfuzz.worker.scratch import scratch_folder


@cache
def compile_into_scratch(device: torch.device, *, probes: bool = True) -> None:
    """Call it before compiling. A cache folder that the user chose stays in use.

    A compiler that may not be Inductor needs no `probes` of the processor, nor a C++ compiler.
    """
    from torch._inductor.cpu_vec_isa import pick_vec_isa
    from torch._inductor.runtime.runtime_utils import cache_dir, default_cache_dir

    folder = scratch_folder()
    if folder and cache_dir() == os.path.abspath(default_cache_dir()):
        if probes and device.type == "cpu":
            pick_vec_isa()  # its trial builds take seconds, and belong in the shared cache
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
