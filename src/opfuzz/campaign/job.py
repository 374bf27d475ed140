"""The coordinator's handle on one job."""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from opfuzz.core import wire
from opfuzz.core.errors import OpfuzzError
from opfuzz.variables import SHARED_GPUS

# A job imports users' files, which may start a framework that it will never use.
_DEFAULTS = {"OPENBLAS_NUM_THREADS": "1", "TF_CPP_MIN_LOG_LEVEL": "2", **SHARED_GPUS}
_DEFAULTS["PYTHONUNBUFFERED"] = "1"  # for the last words of workers that descend from it by forks


class JobLost(OpfuzzError):
    """A job's process ended in the middle of its work."""


class Job:
    """A search process with workers of its own. It does one thing at a time."""

    def __init__(self, gpu: str | None = None) -> None:
        """`gpu` is its share of several, as CUDA_VISIBLE_DEVICES names them."""
        self._channel, theirs = socket.socketpair()
        code = "from opfuzz.campaign.job_process import main; main()"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code, str(theirs.fileno()), gpu or ""],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # a kernel file's prints would garble the progress
                pass_fds=[theirs.fileno()],
                env={**_DEFAULTS, **os.environ},
                start_new_session=True,  # Ctrl-C is the coordinator's to handle
            )
        wire.send(self._channel, [os.path.abspath(entry) for entry in sys.path])
        self._thread = ThreadPoolExecutor(1)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def submit(self, function: Callable[..., Any] | str, /, **arguments: Any) -> Future[Any]:
        """Call a function of plain data in the job. "module:function" spares us its import."""
        return self._thread.submit(self._call, wire.name_of(function), arguments)

    def _call(self, function: str, arguments: dict[str, Any]) -> Any:
        try:
            wire.send(self._channel, {"function": function, "arguments": arguments})
            reply = wire.receive(self._channel)
        except (EOFError, OSError):
            raise JobLost(f"a search process ended with code {self._process.wait()}") from None
        if "error" in reply:
            raise OpfuzzError(reply["error"])
        return reply["value"]

    def interrupt(self) -> None:
        """Make the current work hand in what it has. The job can do no more after that."""
        self._process.terminate()

    def close(self) -> None:
        self.interrupt()
        with contextlib.suppress(OSError):
            wire.send(self._channel, None)
        try:
            self._process.wait(3)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._thread.shutdown(cancel_futures=True)
        self._channel.close()
