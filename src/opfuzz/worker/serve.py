"""A worker's loop: run each routine that is asked for, and say how it ended."""

import faulthandler
import os
import resource
import signal
import socket
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from opfuzz.core import wire
from opfuzz.core.errors import OpfuzzError, Unsupported
from opfuzz.findings.failure import MOST_TEXT
from opfuzz.registry import find_target, load_file
from opfuzz.runtime import Runtime, TargetRaised, remarks
from opfuzz.variables import KERNEL_FILE, framework_variables

_PACKAGE = str(Path(__file__).parent.parent)


def serve(channel: socket.socket) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump takes longer than a shrink
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    runtime: Runtime | None = None

    def start(
        target: str, files: list[str], may_restart: bool, setup: str | None
    ) -> dict[str, object]:
        nonlocal runtime
        os.environ[KERNEL_FILE] = "".join(files)
        if setup:
            wire.resolve(setup)()
        if files and may_restart and (variables := _variables_set_by(files[0])):
            return {"variables": variables}
        name = target.partition(":")[0]
        if files and name not in [defined.name for defined in load_file(files[0])]:
            raise OpfuzzError(f"importing {files[0]} must define {name}; move it to the top level")
        runtime = started = find_target(target, files).start()
        return {"versions": started.versions()}

    def run(routine: str, arguments: dict[str, Any]) -> Any:
        return wire.resolve(routine)(runtime, **arguments)

    while True:
        try:
            request = wire.receive(channel)
        except EOFError:
            return
        if "routine" not in request:
            channel.sendall(_outcome(partial(start, **request)))
        for arguments in request.get("each", ()):
            channel.sendall(_outcome(partial(run, request["routine"], arguments), runtime))


def _variables_set_by(file: str) -> dict[str, str]:
    """Import a user's file. It may fail for the very reason that its settings came too late."""
    before = framework_variables()
    try:
        load_file(file)
    except OpfuzzError:
        if framework_variables() == before:
            raise
    return dict(framework_variables().items() - before.items())


def described(error: BaseException) -> dict[str, str]:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_PACKAGE)]
    where = "".join(traceback.format_list(theirs[:1] + theirs[1:][-1:]))
    return {"raised": type(error).__name__, "text": str(error).strip()[:MOST_TEXT], "where": where}


def _outcome(action: Callable[[], Any], runtime: Runtime | None = None) -> bytes:
    try:
        remarks.clear()
        return wire.encode({"value": action(), "remarks": remarks})
    except TargetRaised as raised:
        reply = described(raised.__cause__ or raised)
        if runtime and (fault := runtime.device_fault()):
            return wire.encode(
                {**reply, "device_fault": fault, "refused": runtime.is_refusal(fault)}
            )
        return wire.encode(reply)
    except Unsupported as reason:
        return wire.encode({"unsupported": str(reason)})
    except OpfuzzError as error:
        return wire.encode({"error": str(error)})
    except Exception:
        return wire.encode({"error": f"a worker failed outside the op:\n{traceback.format_exc()}"})
