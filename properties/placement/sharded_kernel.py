"""placement, for a user's JAX kernel: any input sharding gives the one-device values, in place."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from opfuzz.bench import Bench
from opfuzz.case import Case, PlanKey
from opfuzz.core.dtypes import HALVES
from opfuzz.core.errors import Unsupported, require
from opfuzz.findings.failure import Failure
from opfuzz.properties.base import Property
from opfuzz.properties.compare import judge, output_name
from opfuzz.properties.schedule import Schedule
from opfuzz.references.placement.jax_places import partition_spec
from opfuzz.references.placement.mesh import MOST_DEVICES, Mesh, Spec
from opfuzz.references.placement.program import frozen
from opfuzz.repro.scripts import assertion, forward_script, program
from opfuzz.strategies.placement.programs import mesh_json
from opfuzz.strategies.placement.shardings import MESH, SPECS, shardings_for
from opfuzz.strategies.values import Generator
from opfuzz.targets.jax import sharded

_SEED = PlanKey("sharding_seed", 0)


def output_stays_with_the_data(bench: Bench, case: Case) -> list[Failure]:
    mesh, specs = _layout(case)
    if max(mesh.devices) >= bench.call(sharded.device_count):
        raise Unsupported("the case needs more devices")
    if any(values.size == 0 for values in case.tensors.values()):
        raise Unsupported("JAX may skip an empty input, and lose its place")
    expected = bench.expect(case)
    if wrong := judge(bench, bench.run(case), expected):
        return wrong
    seen = bench.call(sharded.forward, case=case, grid=mesh.grid, specs=[*specs.values()])
    bench.count(f"inputs:{_manner(mesh, specs)}")
    wrong = judge(bench, seen["outputs"], expected)
    if _rounds_partial_sums(bench, case, mesh, specs):
        bench.count("inputs:half precision, with values not judged")
        wrong = [failure for failure in wrong if failure.kind in ("wrong-shape", "wrong-dtype")]
    wanted = sorted(mesh.devices)
    for index, (devices, committed) in enumerate(
        zip(seen["devices"], seen["committed"], strict=True)
    ):
        if seen["outputs"][index].size and (devices != wanted or not committed):
            name, how = output_name(index), "committed to" if committed else "uncommitted on"
            message = f"{name} is {how} devices {devices}, but the inputs are committed to {wanted}"
            wrong.append(Failure("wrong-placement", message, name, {"output": name}))
    return [replace(failure, facts={**failure.facts, "sharded": True}) for failure in wrong]


def _layout(case: Case) -> tuple[Mesh, dict[str, Spec]]:
    mesh, given = Mesh.read(MESH.of(case), MOST_DEVICES), SPECS.of(case)
    require(isinstance(given, Mapping), "specs must give a partition spec for each tensor")
    specs = {name: frozen(given.get(name, ())) for name in case.tensors}
    for name, spec in specs.items():
        nested = isinstance(spec, tuple) and all(isinstance(axes, tuple) for axes in spec)
        used = [axis for axes in spec for axis in axes] if nested else [None]
        known = all(axis in mesh.axes for axis in used) and len(used) == len(set(used))
        require(known, f"the spec of {name} must list distinct axes of the mesh for each side")
        shape = case.tensors[name].shape
        require(len(spec) <= len(shape) and mesh.divides(spec, shape), f"{name} does not divide")
    return mesh, specs


def _split_sides(mesh: Mesh, spec: Spec) -> list[int]:
    return [side for side, axes in enumerate(spec) if mesh.ways(axes) > 1]


def _manner(mesh: Mesh, specs: Mapping[str, Spec]) -> str:
    if len(mesh.devices) == 1:
        return "on one device"
    return "split" if any(_split_sides(mesh, spec) for spec in specs.values()) else "replicated"


def _rounds_partial_sums(bench: Bench, case: Case, mesh: Mesh, specs: Mapping[str, Spec]) -> bool:
    """XLA adds the devices' parts of a contraction in its result's dtype, which no kernel chose."""
    if case.dtype not in HALVES:
        return False
    axes = items.inputs if (items := bench.kernel_op.items(case)) else {}
    batched = {n: axes[n] % values.ndim for n, values in case.tensors.items() if n in axes}
    return any(side != batched.get(n) for n, s in specs.items() for side in _split_sides(mesh, s))


def _prepare(bench: Bench, case: Case, rng: Generator) -> Case | None:
    if any(values.size == 0 for values in case.tensors.values()):
        return None
    # The structure's own seed gives all its sets of values one sharding, and so one compilation.
    plan, shapes = dict(case.plan), {name: values.shape for name, values in case.tensors.items()}
    seeded = np.random.default_rng([plan.pop(_SEED.name), case.elements])
    chosen = shardings_for(shapes, bench.call(sharded.device_count), seeded)
    return replace(case, plan=plan | chosen)


def _on(case: Case, mesh: Mesh, specs: Mapping[str, object]) -> Case:
    return SPECS.set(MESH.set(case, mesh_json(mesh)), specs)


def _cropped(case: Case, length: int, ways: int) -> Case:
    """Sides of that length get one element a device. The shrinker's own crops seldom divide."""
    cuts = {
        n: [slice(ways if s == length else s) for s in v.shape] for n, v in case.tensors.items()
    }
    return case.with_tensors(**{name: case.tensors[name][*cut] for name, cut in cuts.items()})


def _smaller(case: Case) -> Iterator[Case]:
    mesh, specs = _layout(case)
    for devices in ((1,), (0, 1)):
        if len(devices) < len(mesh.devices) or any(map(any, specs.values())):
            yield _on(case, Mesh((len(devices),), devices), {})
    for name, spec in specs.items():
        if any(spec):
            yield SPECS.set(case, {**specs, name: ()})
    for name, spec in specs.items():
        for axes, length in zip(spec, case.tensors[name].shape, strict=False):
            if 1 < mesh.ways(axes) < length:
                yield _cropped(case, length, mesh.ways(axes))
    for ways in sorted({2, *mesh.shape} - {1}):
        for axis in mesh.axes if ways < len(mesh.devices) else ():
            one_axis = {n: [["i"] * (axis in axes) for axes in s] for n, s in specs.items()}
            yield _on(case, Mesh((ways,), (*range(ways),)), one_axis)


def _render(case: Case) -> list[str]:
    mesh, specs = _layout(case)
    if len(mesh.devices) == 1:
        return [f"inputs on device {mesh.devices[0]}"]
    each = ", ".join(f"{name} {partition_spec(spec)}" for name, spec in specs.items())
    return [f"mesh of devices {mesh.grid} with axes {', '.join(mesh.axes)}: {each}"]


def _script(bench: Bench, case: Case, failure: Failure) -> str | None:
    if not failure.facts.get("sharded") and failure.kind not in ("raised", "crash", "hang"):
        return forward_script(bench, case, failure)
    mesh, specs = _layout(case)
    places = [
        f"NamedSharding(mesh, {partition_spec(spec)})"
        if mesh.devices[1:]
        else "mesh.devices.item()"
        for spec in specs.values()
    ]
    position = failure.output_position
    claim = "assert got.committed and got.devices() == set(mesh.devices.flat), got.sharding\n"
    body = f"""
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

mesh = Mesh(np.array(devices_like(DEVICE))[np.array({mesh.grid})], {mesh.axes})
got = jax.tree.leaves(call(jax.device_put(inputs, [{", ".join(places)}])))[{position}]
{claim if failure.kind == "wrong-placement" else assertion(failure)}"""
    script = program(bench, failure, body, inputs=case)
    # Before the user's file is imported, which may start JAX.
    count = bench.call(sharded.device_count)
    devices = f'\nimport os\n\nos.environ.setdefault("JAX_NUM_CPU_DEVICES", "{count}")'
    return script and script.replace("\nATTRS = ", f"{devices}\nATTRS = ", 1)


def _summary(counts: dict[str, int]) -> list[str]:
    own = {label: n for label, n in sorted(counts.items()) if label.startswith("inputs:")}
    shown = "; ".join(f"{label.removeprefix('inputs:')} {n:,}" for label, n in own.items())
    return [f"inputs: {shown}"] if own else []


PROPERTIES = [
    Property(
        name="placement",
        check=output_stays_with_the_data,
        schedule=Schedule(share=20),
        applies=lambda op, target: target.is_kernel and "jax" in target.requires,
        plans=lambda op, target: st.fixed_dictionaries({_SEED.name: st.integers(0, 2**32)}),
        prepare=_prepare,
        smaller=_smaller,
        render=_render,
        traits=lambda case: {_manner(*_layout(case))} - {"on one device"},
        script=_script,
        summary=_summary,
        value_sets=4,
        cost=4,
    )
]
