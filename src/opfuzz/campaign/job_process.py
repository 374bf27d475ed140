"""A job's own process: it runs the searches that the coordinator asks for."""

import ctypes
import gc
import os
import queue
import signal
import socket
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from opfuzz.campaign.sources import opening_imports
from opfuzz.core import wire
from opfuzz.core.discovery import importing
from opfuzz.core.errors import OpfuzzError
from opfuzz.core.settings import Settings
from opfuzz.kernels.frameworks import stand_in_for
from opfuzz.registry import IMPORT_FAILED, built_in_targets, find_target, load_file
from opfuzz.worker.pool import OutOfTime, shared_pool

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_for_search() -> None:
    """Settings for this process alone: its workers keep the allocator that users have."""
    gc.set_threshold(20_000)  # at the default, collections take a fifth of each import
    # glibc would hand each large temporary back to the system, and fault it in again.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2**23)
        mallopt(_M_TRIM_THRESHOLD, 2**25)


def main() -> None:
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    os.register_at_fork(after_in_child=channel.close)  # or a fork would hide this process's end
    pool = shared_pool()
    pool.gpu = sys.argv[2] or None
    pool.environ = dict(os.environ)  # what one kernel file sets is no business of other targets
    signal.signal(signal.SIGTERM, lambda *_: setattr(pool, "interrupted", True))
    sys.path.extend(entry for entry in wire.receive(channel) if entry not in sys.path)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(wire.receive(channel))
        except EOFError:
            os._exit(1)  # the coordinator was killed; the templates notice our end in turn

    threading.Thread(target=listen, daemon=True).start()
    while request := requests.get():
        wire.send(channel, _outcome(request["function"], request["arguments"]))
    pool.close()
    os._exit(0)


def import_early(settings: Settings, files: list[str], target: str | None) -> None:
    """Start the template that is likely to be wanted first, ahead of this process's own imports."""
    pool = shared_pool()
    pool.begin(settings)
    if not files and target and target.partition(":")[0] in built_in_targets():
        pool.begin_import(find_target(target))
    if files:
        _share_framework(files[0])
    tune_for_search()  # only now, since a fork would inherit it


def _share_framework(file: str) -> None:
    """This process is about to import the file's framework, and its template would do so again."""
    kernel = stand_in_for(opening_imports(Path(file)))
    if kernel and not kernel.why_unavailable():
        try:
            with importing():
                shared_pool().share_import(kernel)
        except Exception:  # a second attempt would fail otherwise, on what the first left behind
            raise OpfuzzError(f"{file} {IMPORT_FAILED}:\n{traceback.format_exc()}") from None


def first_selection(settings: Settings, files: list[str]) -> object:
    """`select_cells`, which imports the catalogue, the user's files and their frameworks."""
    with importing():
        # The first kernel's template imports its framework while this process imports the rest.
        for target in load_file(files[0]) if files else ():
            if target.is_own and (not settings.targets or target.name in settings.targets):
                shared_pool().begin_import(target)
                break
        from opfuzz.search.cells import select_cells

        return select_cells(settings, files)


def _outcome(function: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"value": wire.resolve(function)(**arguments)}
    except OutOfTime:
        return {"error": "interrupted"}
    except OpfuzzError as error:
        return {"error": str(error)}
    except Exception:
        return {"error": f"opfuzz itself failed:\n{traceback.format_exc()}"}
