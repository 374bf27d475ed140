"""placement on the real runtimes: sound, and quick to catch what is injected into them."""

import ipaddress
import json
from functools import cache

import psutil
import pytest

import opfuzz
from opfuzz.cli.summary import summary
from opfuzz.core.errors import OpfuzzError
from opfuzz.core.settings import Settings
from opfuzz.findings import casefile
from opfuzz.known_bugs import known_bugs
from opfuzz.search.cells import select_cells
from opfuzz.search.replay import replay_file
from support import ROOT, assert_passes, needs, new_findings, run_python, search, write

FAULTS = ROOT / "tests/fixtures/placement_faults.py"
KERNELS = ROOT / "tests/fixtures/placement_kernels.py"
MODULES = {"jax": "jax", "tf": "tensorflow", "torch": "torch", "dtensor": "torch"}
slow = pytest.mark.slow


@cache
def caught(fault, op):
    needs(MODULES[op.removesuffix("_placement")])
    # A fault is injected into the real runtime, whose own bugs are not what is looked for.
    real = [bug for bug in known_bugs() if op in bug.op]
    found = (
        finding
        for seed in range(3)
        for finding in search(
            op, fault, "placement", source=FAULTS, examples=600, seed=seed
        ).findings
    )
    new = (f for f in found if not any(bug.explains(f.stored.case, f.failure) for bug in real))
    # A jit without arguments runs on the default device, so this fault breaks its rule too.
    also_broken = ["jit-no-arguments"] if fault == "default_device_ignored" else []
    return next(f for f in new if f.failure.facts.get("rule") not in also_broken)


def test_programs_run_on_the_eager_targets_only():
    settings = Settings(properties=["placement"], profile="nightly")
    assert {(found.cell.op, found.cell.target) for found in select_cells(settings)} == {
        ("jax_placement", "jax"),
        ("tf_placement", "tf"),
        ("torch_placement", "torch"),
        ("dtensor_placement", "torch"),
    }


@pytest.mark.parametrize(
    ("op", "target"),
    [
        ("jax_placement", "jax"),
        ("tf_placement", "tf"),
        ("torch_placement", "torch"),
        ("dtensor_placement", "torch"),
    ],
)
def test_the_real_runtime_agrees_with_the_model(op, target):
    result = search(op, target, "placement", examples=40)
    assert_passes(result)
    assert result.counts[f"{op}:values"] > result.cases == 40


def test_gloo_uses_the_loopback_interface_only():
    assert_passes(search("dtensor_placement", "torch", "placement", examples=3))
    ours = [p for p in psutil.Process().children(recursive=True) if p.status() != "zombie"]
    addresses = {c.laddr.ip for process in ours for c in process.net_connections("inet")}
    assert addresses
    assert all(ipaddress.ip_address(address).is_loopback for address in addresses)


@pytest.mark.parametrize(
    ("fault", "op", "kind", "rule"),
    [
        ("put_drops_commitment", "jax", "wrong-placement", "put-commits"),
        ("like_forgets_sharding", "jax", "wrong-placement", "like-keeps"),
        ("shards_swapped", "jax", "wrong-value", "values"),
        ("replica_is_stale", "jax", "wrong-value", "shards"),
        ("default_device_ignored", "jax", "wrong-placement", "default-device"),
        ("out_shardings_ignored", "jax", None, None),
        ("jit_forgets_its_cache", "jax", "recompiled", "no-recompile"),
        ("full_is_built_whole", "jax", "built-whole", "never-whole"),
        pytest.param(
            "add_hides_the_error", "jax", "accepted-invalid", "incompatible-devices", marks=slow
        ),
        pytest.param("psum_takes_the_mean", "jax", "wrong-value", "shard-map", marks=slow),
        ("soft_placement_stays_on", "tf", "accepted-invalid", "hard-placement"),
        ("variable_ignores_scope", "tf", "wrong-placement", "variable"),
        ("like_falls_to_the_cpu", "torch", "wrong-placement", "like"),
        ("uneven_rows_balanced", "dtensor", None, None),
    ],
)
def test_an_injected_fault_is_caught_and_shrunk(fault, op, kind, rule):
    found = caught(fault, f"{op}_placement")
    assert len(found.stored.case.plan["steps"]) <= 3, found.text
    # Two of the faults break several rules, and any of them may show first.
    if rule:
        assert (found.failure.kind, found.failure.facts["rule"]) == (kind, rule), found.text
    assert found.failure.facts["line"] in found.text


@slow
@pytest.mark.parametrize(
    ("fault", "op"),
    [("put_drops_commitment", "jax_placement"), ("uneven_rows_balanced", "dtensor_placement")],
)
def test_a_script_fails_only_while_the_fault_is_there(fault, op, tmp_path):
    script = caught(fault, op).script
    sound = run_python(write(tmp_path / "sound.py", script))
    assert sound.returncode == 0, sound.stderr
    inject = f"import runpy\nrunpy.run_path({str(FAULTS)!r})['{fault}']()\n"
    broken = run_python(write(tmp_path / "broken.py", inject + script))
    assert "AssertionError" in broken.stderr


def test_a_finding_is_a_case_file_like_any_other(tmp_path):
    path = tmp_path / "finding.json"
    casefile.save(caught("put_drops_commitment", "jax_placement").stored, path)
    settings = Settings(kernels=[str(FAULTS)])
    assert [r.status for r in replay_file(str(path), settings)] == ["failed"]
    assert [r.status for r in replay_file(str(path), settings, "jax")] == ["passed"]

    document = json.loads(path.read_text())
    document["plan"]["steps"][0]["where"] = f"open({str(tmp_path / 'ran')!r}, 'w')"
    path.write_text(json.dumps(document))
    with pytest.raises(OpfuzzError, match="step 1: where cannot be"):
        replay_file(str(path), settings, "jax")
    assert not (tmp_path / "ran").exists()


@slow
def test_the_summary_counts_each_rule(tmp_path):
    needs("torch")
    results = opfuzz.run(ops=["torch_placement"], examples=30, seed=0, jobs=1, out=tmp_path)
    factory = next(iter(results.cells.values())).counts["torch_placement:factory"]
    assert factory > 0
    assert f"factory {factory}," in "\n".join(summary(results, verbose=True))


@pytest.mark.parametrize(
    ("kernel", "op"), [("follows_its_input", "softmax"), ("contracts_across_devices", "matmul")]
)
def test_a_right_kernel_passes_under_any_sharding(kernel, op):
    result = search(op, kernel, "placement", source=KERNELS, examples=32)
    assert_passes(result)
    assert result.counts["inputs:split"]


@slow
@pytest.mark.parametrize(
    ("kernel", "kind"),
    [("goes_through_the_host", "wrong-placement"), ("normalises_each_shard", "wrong-value")],
)
def test_a_kernel_that_ignores_sharding_is_caught(kernel, kind, tmp_path):
    found = new_findings(search("softmax", kernel, "placement", source=KERNELS))[0]
    assert found.failure.kind == kind, found.text
    assert found.stored.case.elements <= 8, found.text
    assert "AssertionError" in run_python(write(tmp_path / "script.py", found.script)).stderr
