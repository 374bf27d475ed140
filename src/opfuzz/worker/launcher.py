"""Starting a template process, and asking it for workers."""

import fcntl
import importlib
import os
import select
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from opfuzz.core import wire
from opfuzz.core.errors import OpfuzzError, Unavailable
from opfuzz.worker.forked import ForkedTemplate
from opfuzz.worker.watchdog import own_memory

_DEFAULTS = {
    # Idle threads that spin would take the cores of the other jobs.
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
}


def new_log() -> IO[bytes]:
    log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    fcntl.fcntl(log, fcntl.F_SETFL, os.O_APPEND)  # so that truncating it rewinds the writers
    return log


def tail(log: IO[bytes], most: int = 8000) -> str:
    size = os.fstat(log.fileno()).st_size
    return os.pread(log.fileno(), most, max(size - most, 0)).decode(errors="replace").strip()


def _link_package(place: Path) -> None:
    """In an editable install, three of opfuzz's sub-packages lie outside its folder."""
    place.mkdir()
    parts = {part.name: part for part in Path(__file__).parent.parent.iterdir()}
    for name in ("strategies", "references", "properties"):
        parts[name] = Path(importlib.import_module(f"opfuzz.{name}").__path__[0])
    for name, part in parts.items():
        (place / name).symlink_to(part)


class Launcher:
    def __init__(
        self, python: str | None, environment: Mapping[str, str], shared: Sequence[str] = ()
    ) -> None:
        """`python` is another environment's interpreter; None is our own.

        With `shared`, this process takes on the environment and imports those modules, and the
        template is its fork. It must have run nothing of a user's yet, and have no other template.
        """
        variables = {**_DEFAULTS, **environment}
        if shared:
            os.environ.update(variables)
            for module in shared:
                importlib.import_module(module)
        self._python = python
        self._imported: set[str] = set()
        self._importing: list[list[str]] = []
        """The requests that have had no answer yet."""
        self._log = new_log()
        self._control, theirs = socket.socketpair()
        self._bridge = tempfile.TemporaryDirectory(prefix="opfuzz-") if python else None
        if self._bridge:
            # The other environment gets opfuzz itself, and nothing else of ours.
            _link_package(Path(self._bridge.name, "opfuzz"))
            variables["PYTHONPATH"] = self._bridge.name
        code = "from opfuzz.worker.template import main; main()"
        self._process: subprocess.Popen[bytes] | ForkedTemplate
        with theirs:
            if shared:
                self._process = ForkedTemplate(theirs, self._log, self._control)
                return
            try:
                self._process = subprocess.Popen(
                    [python or sys.executable, "-P", "-c", code, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[theirs.fileno()],
                    env=variables,
                    start_new_session=True,  # Ctrl-C is the coordinator's to handle
                )
            except OSError as error:
                self._release()
                raise OpfuzzError(f"cannot start the Python {python}: {error.strerror}") from None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def memory(self) -> int:
        return own_memory(self._process.pid)

    def begin_import(self, modules: Iterable[str]) -> None:
        """Start importing, without waiting for the end."""
        asked = self._imported.union(*self._importing)
        if missing := [module for module in modules if module not in asked]:
            self._importing.append(missing)
            self._send({"import": missing, "path": [] if self._python else sys.path})

    def ensure_imported(self, modules: Iterable[str], check_time: Callable[[], None]) -> None:
        self.begin_import(modules)
        while self._importing:
            while not select.select([self._control], [], [], 0.05)[0]:
                check_time()
            self._finish_import()

    def _finish_import(self) -> None:
        modules = self._importing.pop(0)
        reply = self._receive()
        if "missing" in reply:
            raise Unavailable(f"{reply['missing']} in {self._python or sys.executable}")
        if "error" in reply:
            raise OpfuzzError(f"the runtime is installed but fails to import:\n{reply['error']}")
        self._imported.update(modules)

    def fork(self, channel: socket.socket, log: IO[bytes]) -> int:
        self._send({"fork": True})
        socket.send_fds(self._control, [b"."], [channel.fileno(), log.fileno()])
        return int(self._receive()["pid"])

    def stop(self, pid: int) -> int:
        """End a worker, and return its exit code: negative for a signal."""
        while self._importing:
            self._finish_import()
        self._send({"stop": pid})
        return int(self._receive()["status"])

    def _send(self, request: object) -> None:
        try:
            wire.send(self._control, request)
        except ConnectionError:
            raise self._lost() from None

    def _receive(self) -> Any:
        try:
            return wire.receive(self._control)
        except EOFError:
            raise self._lost() from None

    def _lost(self) -> OpfuzzError:
        python, code = self._python or sys.executable, self._process.wait()
        return OpfuzzError(f"{python} ended with code {code} as a worker:\n{tail(self._log)}")

    def close(self) -> None:
        """Its workers must have been killed first."""
        self._control.close()
        try:
            self._process.wait(0 if self._importing else 2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._release()

    def _release(self) -> None:
        self._control.close()
        self._log.close()
        if self._bridge:
            self._bridge.cleanup()
