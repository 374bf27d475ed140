"""NVIDIA Warp, with opfuzz's own kernels."""

from opfuzz.target import Target

TARGETS = [
    Target(
        name="warp",
        runtime="opfuzz.targets.warp.runtime:WarpRuntime",
        requires=["warp"],
        extra="warp",
        ops="opfuzz.targets.warp.ops",
        timeout=60,  # a module's first use compiles it
        differentiates=True,
    )
]
