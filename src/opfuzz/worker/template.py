"""The template process: it imports a framework, never uses it, and forks the workers."""

import contextlib
import importlib
import os
import shutil
import signal
import socket
import sys
import tempfile
import traceback
import warnings

from opfuzz.core import wire
from opfuzz.core.discovery import importing
from opfuzz.registry import built_in_targets
from opfuzz.worker import scratch
from opfuzz.worker.serve import serve


def main() -> None:
    run(socket.socket(fileno=int(sys.argv[1])))


def run(control: socket.socket) -> None:
    control.set_inheritable(False)
    folders: dict[int, str] = {}  # of the live workers, by process id
    try:
        while True:
            request = wire.receive(control)
            if "stop" in request:
                pid = request["stop"]
                wire.send(control, {"status": _stop(pid, folders.pop(pid))})
            elif "import" in request:
                wire.send(control, _import(request["import"], request["path"]))
            else:
                folder = tempfile.mkdtemp(prefix="opfuzz-")
                folders[pid := _fork(control, folder)] = folder
                wire.send(control, {"pid": pid})
    except (EOFError, ConnectionError):
        pass  # the owner has gone, perhaps by kill -9
    finally:
        for pid, folder in folders.items():
            _stop(pid, folder)
    os._exit(0)  # frameworks take seconds to unload


def _import(modules: list[str], path: list[str]) -> dict[str, str]:
    sys.path.extend(entry for entry in path if entry not in sys.path)
    try:
        with importing():
            for module in modules:
                importlib.import_module(module)
            # Done here, so that no worker pays for it again after a crash.
            if path:  # another environment, which gets none, may lack what other targets import
                for target in built_in_targets().values():
                    _ = target.bindings
    except ModuleNotFoundError as error:
        return {"missing": str(error)}
    except Exception:
        return {"error": traceback.format_exc()}
    return {}


def _fork(control: socket.socket, folder: str) -> int:
    _, (channel, log), _, _ = socket.recv_fds(control, 1, 2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about threads, of which an unused framework has none
        pid = os.fork()
    if pid == 0:
        try:
            control.close()
            os.setpgid(0, 0)  # so that its own children end with it
            os.environ[scratch.VARIABLE] = folder
            os.dup2(log, 1)
            os.dup2(log, 2)
            os.set_inheritable(channel, False)
            serve(socket.socket(fileno=channel))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(channel)
    os.close(log)
    return pid


def _stop(pid: int, folder: str) -> int:
    """End a worker and its group. Returns its exit code, negative for a signal."""
    for kill in (os.kill, os.killpg):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    status = os.waitpid(pid, 0)[1]
    shutil.rmtree(folder, ignore_errors=True)
    return os.waitstatus_to_exitcode(status)
