"""A template that is a fork of its job, so that one import of a framework serves both."""

import os
import signal
import socket
import subprocess
import warnings
from typing import IO

import psutil

from opfuzz.worker import template


class ForkedTemplate:
    """It answers as the `Popen` of any other template does."""

    def __init__(self, control: socket.socket, log: IO[bytes], ours: socket.socket) -> None:
        """`ours` is the other end of `control`, whose closing tells the template to end."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the job's one other thread, which only waits
            self.pid = os.fork()
        if self.pid == 0:
            try:
                ours.close()
                os.setsid()
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
                template.run(control)
            finally:
                os._exit(1)
        self._process = psutil.Process(self.pid)

    def wait(self, timeout: float | None = None) -> int:
        try:
            return int(self._process.wait(timeout) or 0)
        except psutil.TimeoutExpired:
            raise subprocess.TimeoutExpired("a template", timeout or 0) from None

    def poll(self) -> int | None:
        try:
            return self.wait(0)
        except subprocess.TimeoutExpired:
            return None

    def kill(self) -> None:
        self._process.kill()
