"""A run on KernelBench's files: an ordinary one for a single file, and grading for more."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from opfuzz.campaign.executor import visible_gpus
from opfuzz.campaign.grading import grade_all
from opfuzz.campaign.results import Results
from opfuzz.campaign.runner import Observer, run_campaign
from opfuzz.core.errors import OpfuzzError
from opfuzz.core.settings import load_settings
from opfuzz.kernels.problems.declare import RUNNERS
from opfuzz.kernels.problems.pairing import Entry, kernel_file, paired, python_files
from opfuzz.kernels.problems.source import check_parts
from opfuzz.registry import built_in_targets


def run_problems(
    paths: Sequence[str],
    against: str | None,
    fixed_sizes: bool,
    options: Mapping[str, Any],
    observer: Observer,
) -> Results:
    settings = load_settings(**options)
    if not paths:
        raise OpfuzzError("--against needs a solution, or a folder of them")
    if missing := built_in_targets()["torch"].why_unavailable():
        raise OpfuzzError(f"KernelBench's files need PyTorch: {missing}")
    keywords: dict[str, Any]
    if against:
        entries, keywords = list(paired(paths, against)), {"device": visible_gpus() and "cuda"}
        if options.get("targets"):
            raise OpfuzzError("--target does not go with --against: each solution is a target")
    else:
        target, _, device = next(iter(settings.targets), "").partition(":")
        if len(settings.targets) != 1 or target not in RUNNERS:
            raise OpfuzzError(
                "a KernelBench problem runs with one --target, torch-compile or torch; "
                "to test solutions, write opfuzz run SOLUTION --against PROBLEM"
            )
        entries = [Entry(file) for file in python_files(paths)]
        keywords = {"target": target, "device": device}
    write = partial(
        kernel_file,
        out=Path(settings.out),
        fixed_sizes=fixed_sizes,
        dtypes=list(settings.dtypes),
        **keywords,
    )
    is_single = len(paths) == 1 and Path(paths[0]).is_file()
    if is_single or (against and Path(against).is_file()):
        if not entries[0].problem:
            raise OpfuzzError(f"{paths[0]} has no problem in {against}: {entries[0].trouble}")
        check_parts(str(entries[0].problem))
    if is_single:
        return run_campaign([write(entries[0])], {**options, "targets": []}, observer)
    if settings.resume or settings.scheduler:
        raise OpfuzzError("--resume and --scheduler are for one solution, and not for a folder")
    return grade_all(entries, write, replace(settings, targets=()), observer.progress)
