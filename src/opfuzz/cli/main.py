"""Parsing the command line. A command's module is imported only when it runs."""

import importlib
import os
import signal
import sys
import traceback
from argparse import ArgumentParser as Parser
from collections.abc import Sequence

from opfuzz.core.errors import INTERRUPTED, OpfuzzError
from opfuzz.core.version import __version__


def build_parser() -> Parser:
    parser = Parser(
        prog="opfuzz",
        description="Find wrong answers, crashes and misplaced data in accelerator ops.",
        epilog="Exit status: 0 tested and nothing new, 1 new findings, 2 bad usage or something "
        "untested, 130 or 143 interrupted with nothing found.",
    )
    parser.add_argument("--version", action="version", version=f"opfuzz {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, handler: str, summary: str) -> Parser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(handler=handler)
        return sub

    def repeatable(sub: Parser, flag: str, dest: str, name: str, text: str) -> None:
        sub.add_argument(flag, dest=dest, action="append", metavar=name, help=f"{text}; repeatable")

    def switch(sub: Parser, flags: str, text: str) -> None:
        # Left out, it is None, so that the setting in pyproject.toml holds.
        sub.add_argument(*flags.split(), action="store_const", const=True, help=text)

    run = command("run", "run:run", "fuzz the installed runtimes, or the kernels in given files")
    run.add_argument("files", nargs="*", metavar="FILE", help="Python kernels, or a .tflite model")
    run.add_argument("--against", metavar="PROBLEM", help="FILE solves this KernelBench problem")
    switch(run, "--fixed-sizes", "keep the problem's own sizes")
    repeatable(run, "--op", "ops", "NAME", "an op, as `opfuzz list` shows them")
    repeatable(run, "--target", "targets", "NAME", "a target, such as torch or torch:cuda:1")
    repeatable(run, "--property", "properties", "NAME", "a property, such as parity")
    repeatable(run, "--dtype", "dtypes", "NAME", "a dtype, such as bfloat16")
    run.add_argument("--profile", metavar="smoke|dev|ci|nightly", help="the effort (default: dev)")
    run.add_argument("--examples", type=int, metavar="N", help="cases for each cell")
    run.add_argument("--time", metavar="90s|10m|8h", help="for the whole run, shrinking included")
    run.add_argument("--seed", type=int, metavar="N", help="the same seed gives the same cases")
    run.add_argument("--jobs", type=int, metavar="N", help="searches at once (default: the cores)")
    run.add_argument("--out", metavar="DIR", help="where findings go (default: opfuzz-out)")
    run.add_argument("--junit", metavar="FILE", help="write the cells as JUnit XML")
    run.add_argument("--markdown", metavar="FILE", help="write a summary for a CI page")
    run.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    run.add_argument("-v", "--verbose", action="store_true", help="end with the summary in full")
    switch(run, "-x --exit-first", "end at the first new finding, once it is shrunk and saved")
    switch(run, "--resume", "go on with the last run in DIR, or repeat it if it has finished")
    switch(run, "--bitwise-batch", "make the batch property compare bit for bit")
    switch(run, "--huge-offsets", "make the memory property probe offsets past 2^31 elements")

    replay = command("replay", "cases:replay", "run stored cases again")
    replay.add_argument("cases", nargs="+", metavar="CASE_OR_DIR")
    replay.add_argument("--target", metavar="NAME", help="run them on this target instead")

    bisect = command("bisect", "bisect:bisect", "find the release that broke a case, or fixed it")
    bisect.add_argument("case", metavar="CASE_OR_ID")
    bisect.add_argument("--package", required=True, metavar="NAME", help="as pip knows it")
    bisect.add_argument("--good", required=True, metavar="V", help="a release in which it passes")
    bisect.add_argument("--bad", required=True, metavar="V", help="one in which it fails")
    bisect.add_argument("--target", metavar="NAME", help="run it on this target instead")
    repeatable(bisect, "--with", "also", "REQUIREMENT", "install this too, such as 'numpy<2'")
    bisect.add_argument("--installer", metavar="uv|pip", help="default: uv, if it is on the PATH")
    bisect.add_argument("--index-url", metavar="URL", help="the installer's index")
    repeatable(bisect, "--find-links", "find_links", "DIR", "a folder or page of wheels")
    switch(bisect, "--no-index", "take packages from --find-links alone")
    bisect.add_argument("--cache", metavar="DIR", help="default: ~/.cache/opfuzz/environments")

    promote = command("promote", "cases:promote", "turn findings into regression tests")
    promote.add_argument("cases", nargs="+", metavar="CASE_OR_ID")

    add = command("add", "cases:add", "make a regression seed from your own tensors")
    add.add_argument("op", metavar="OP")
    add.add_argument("inputs", metavar="INPUTS", help="a .npz, .npy, .pt or .safetensors file")
    repeatable(add, "--attr", "attrs", "NAME=VALUE", "an attribute, such as axis=-1")

    report = command("report", "run:report", "write DIR/report.html")
    report.add_argument("folder", metavar="DIR")
    listing = command("list", "listing:listing", "show which target has which op")
    doctor = command("doctor", "doctor:doctor", "check which runtimes and devices work here")

    for sub in (promote, bisect):
        sub.add_argument("--out", metavar="DIR", help="the run in which to look for an id")
    for sub in (run, replay, bisect):
        sub.add_argument("--timeout", metavar="5s", help="time without progress that makes a hang")
    for sub in (run, replay):
        sub.add_argument("--json", metavar="FILE", help="write the results as JSON")
        switch(sub, "--no-known", "ignore known bugs and stored cases")
        repeatable(sub, "--known", "known", "FILE", "your own known bugs")
    for sub in (run, replay, doctor):
        repeatable(sub, "--python", "python", "TARGET=PYTHON", "another environment for a target")
    for sub in (run, replay, bisect, add, listing):
        repeatable(sub, "--kernels", "kernels", "FILE.py", "a file that defines kernels")
    for sub in (promote, add):
        sub.add_argument("--to", metavar="DIR", help="default: tests/regressions")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    parsed, rest = parser.parse_known_args(argv)
    arguments = vars(parsed)
    # argparse takes positional arguments only in one stretch, and users put files after flags too.
    positional = arguments.get("files", arguments.get("cases"))
    if rest and (positional is None or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest and positional is not None:
        positional += rest
    module, _, function = arguments.pop("handler").partition(":")
    del arguments["command"]
    # Schedulers send SIGTERM, and a shell starts a background job with SIGINT ignored.
    received = [signal.SIGINT.value]

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, interrupt)
    try:
        if arguments.get("python"):
            arguments["python"] = pairs("--python", arguments["python"])
        handler = getattr(importlib.import_module(f"opfuzz.cli.{module}"), function)
        status: int = handler(**arguments)
        sys.stdout.flush()
    except OpfuzzError as error:
        from opfuzz.findings.render import printable

        print(f"opfuzz: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception:
        # Python would exit with 1, which says that a bug was found.
        print(f"opfuzz itself failed:\n{traceback.format_exc()}", file=sys.stderr)
        return 2
    return 128 + received[-1] if status == INTERRUPTED else status


def pairs(flag: str, words: Sequence[str]) -> dict[str, str]:
    for word in words:
        if "=" not in word:
            raise OpfuzzError(f"{flag} takes NAME=VALUE, not {word!r}")
    return {name.strip(): value for name, _, value in (word.partition("=") for word in words)}
