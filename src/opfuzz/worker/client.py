"""The search's handle on one worker. It starts the worker when needed, and after every crash."""

import contextlib
import os
import select
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Unpack

import psutil

from opfuzz.core import wire
from opfuzz.core.errors import OpfuzzError, Unsupported
from opfuzz.core.settings import Settings
from opfuzz.core.tallies import Remark
from opfuzz.findings.failure import Facts, Failure, TargetFailed, gist
from opfuzz.target import Target
from opfuzz.worker.last_words import last_words
from opfuzz.worker.launcher import Launcher, new_log, tail
from opfuzz.worker.watchdog import MEGABYTE, Watchdog, has_ended, own_memory

_POLL_MS = 100
_START_SECONDS = 120
_MOST_CRASH_OUTPUT = 64_000
# Compilers cache every shape they have seen, so a worker is replaced once it has grown this much.
_RETIRE_GROWTH = 256 * MEGABYTE


class Worker:
    def __init__(
        self,
        target: Target,
        settings: Settings,
        launch: Callable[[], Launcher],
        check_time: Callable[[], None],
        file_variables: dict[str, str],
    ) -> None:
        """`launch` gives a template that is ready to fork. `check_time` raises to end a wait.

        `file_variables` gets those that the target's file sets, for `launch` to start with.
        """
        self._file_variables = file_variables
        self.target, self.settings = target, settings
        self.seconds = 0.0
        """Time spent waiting for calls."""
        self.patience = 1.0
        """Scales the limits on time and memory."""
        self.description: dict[str, Any] = {}
        """Once it has started: the runtime's `versions`."""
        self.remarks: list[Remark] = []
        """What the runtime said of the last call."""
        self._launch, self._check_time = launch, check_time
        self._process: psutil.Process | None = None
        self._log = new_log()
        self._ahead: deque[tuple[str, Mapping[str, Any]]] = deque()
        """Calls that the worker has been given, and whose answers have not been read."""

    @property
    def launcher(self) -> Launcher | None:
        """Its template, while it runs."""
        return self._launcher if self._process else None

    def memory(self) -> int:
        return own_memory(self._process.pid) if self._process else 0

    def call(
        self,
        routine: Callable[..., Any] | str,
        arguments: Mapping[str, Any],
        timeout: float | None = None,
    ) -> Any:
        name = wire.name_of(routine)
        while self._ahead and self._ahead[0] != (name, arguments):
            self._pass_over()
        self.start()
        request = None if self._ahead else {"routine": name, "each": [arguments]}
        return self._answer(request, timeout)

    @contextlib.contextmanager
    def working_ahead(
        self, routine: Callable[..., Any], each: Sequence[Mapping[str, Any]]
    ) -> Iterator[None]:
        """Hand over calls that the block is about to make, in their order, as one message.

        That spares two context switches for each. Each still has its own answer, so a crash or a
        hang is laid to the right one; the calls after it are then made singly.
        """
        self.start()
        name = wire.name_of(routine)
        with contextlib.suppress(ConnectionError):  # the first call will report its death
            self._send({"routine": name, "each": each})
        self._ahead.extend((name, arguments) for arguments in each)
        try:
            yield
            while self._ahead:
                self._pass_over()
        finally:
            if self._ahead:
                self.stop()

    def _pass_over(self) -> None:
        """Drop the answer to a call that was not made after all, as for a case with no verdict."""
        with contextlib.suppress(TargetFailed, Unsupported):
            self._answer(None, None)

    def _answer(self, request: object | None, timeout: float | None) -> Any:
        if request is None:
            self._ahead.popleft()
        limit = timeout or self.settings.timeout or self.target.timeout
        started = time.perf_counter()
        try:
            return self._exchange(request, limit * self.patience)
        finally:
            self.seconds += time.perf_counter() - started

    def output(self, most: int = 8000) -> str:
        """What the worker and its children wrote to stdout and stderr during the last call."""
        return tail(self._log, most)

    @contextlib.contextmanager
    def scaled_limits(self, patience: float) -> Iterator[None]:
        before, self.patience = self.patience, patience
        try:
            yield
        finally:
            self.patience = before

    def start(self) -> None:
        if self._process is not None:
            return
        self._launcher: Launcher = self._launch()
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._process = psutil.Process(self._launcher.fork(theirs, self._log))
        self._poll = select.poll()
        self._poll.register(self._channel, select.POLLIN)
        self._warm_rss: int | None = None
        self._start_runtime()

    def _start_runtime(self) -> None:
        try:
            with self.scaled_limits(4):
                first = not self._file_variables
                request = {
                    "target": self.target.label,
                    "files": self.target.files,
                    "may_restart": first,
                    "setup": (setup := self.target.before_import) and wire.name_of(setup),
                }
                answer = self._exchange(request, _START_SECONDS)
        except TargetFailed as failed:
            raise OpfuzzError(f"{self.target.label} could not start: {failed}") from None
        except OpfuzzError:
            self.stop()
            raise
        if variables := answer.get("variables"):
            # A framework reads these when it is imported, which this template has done already.
            self._file_variables.update(variables)
            self.stop()
            self.start()
        else:
            self.description = answer

    def stop(self) -> int | None:
        """End the worker, if there is one; the next call gets a fresh one."""
        if self._process is None:
            return None
        pid, self._process = self._process.pid, None
        self._ahead.clear()
        try:
            if self._launcher.alive:
                return self._launcher.stop(pid)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
            return None
        finally:
            self._channel.close()

    def retire_if_grown(self) -> None:
        """Call it between slices. Growth counts from after the first, which loads the compilers."""
        with contextlib.suppress(psutil.Error):
            if self._process:
                rss = self._process.memory_info().rss
                self._warm_rss = self._warm_rss or rss
                if rss - self._warm_rss > _RETIRE_GROWTH:
                    self.stop()

    def close(self) -> None:
        self.stop()
        self._log.close()

    def _send(self, request: object) -> None:
        self._log.truncate(0)
        wire.send(self._channel, request)

    def _exchange(self, request: object | None, timeout: float) -> Any:
        self.remarks = []
        try:
            if request is not None:
                self._send(request)
            if not self._poll.poll(_POLL_MS):
                self._wait(timeout)
            reply = wire.receive(self._channel)
        except (EOFError, ConnectionError):
            raise TargetFailed(self._crash()) from None
        except BaseException:
            self.stop()  # its answer would be taken for the next call's
            raise
        if fault := reply.get("device_fault"):
            self.stop()  # a GPU repeats such an error for every later call of the process
            if not reply["refused"]:
                headline = f"the device faulted: {fault.splitlines()[0]}"
                raise TargetFailed(self._with_output("crash", headline))
        raise_trouble(reply)
        self.remarks = reply["remarks"]
        return reply["value"]

    def _wait(self, timeout: float) -> None:
        assert self._process is not None
        watchdog = self._watchdog(self._process, timeout)
        while True:
            if verdict := watchdog.verdict():
                raise TargetFailed(self._stall(self._process, *verdict))
            if self._poll.poll(_POLL_MS):
                return
            self._check_time()
            # A child of a dead worker may still hold the channel open.
            if has_ended(self._process) and not self._poll.poll(0):
                raise EOFError

    def _watchdog(self, process: psutil.Process, timeout: float) -> Watchdog:
        memory = int(self.settings.memory * self.patience)
        return Watchdog(process, timeout, memory, self.target.source)

    def _stall(self, process: psutil.Process, kind: str, message: str) -> Failure:
        with contextlib.suppress(psutil.Error):
            process.send_signal(signal.SIGUSR1)  # prints its stack
            time.sleep(0.05)
        return self._with_output(kind, message)

    def _crash(self) -> Failure:
        code = self.stop()
        if code is None or code >= 0:
            return self._with_output("crash", f"the worker exited with code {code}")
        name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
        return self._with_output("crash", f"the worker died of {name}", signal=name)

    def _with_output(self, kind: str, message: str, **facts: Unpack[Facts]) -> Failure:
        lines = last_words(self.output(_MOST_CRASH_OUTPUT))
        return Failure(kind, "\n".join([message, *lines]), facts={**facts, "stderr": self.output()})


def raise_trouble(reply: Mapping[str, Any]) -> None:
    """Raise what a reply holds in the place of a value."""
    if "raised" in reply:
        raise TargetFailed(_raised(reply["raised"], reply["text"], reply["where"]))
    if "unsupported" in reply:
        raise Unsupported(reply["unsupported"])
    if "error" in reply:
        raise OpfuzzError(reply["error"])


def _raised(exception: str, text: str, where: str) -> Failure:
    lines = [line[:400] for line in text.strip().splitlines() if line.strip()][:8]
    message = "\n".join([f"{exception}: " + "\n".join(lines), where]).rstrip()
    facts: Facts = {"exception": exception, "text": text}
    return Failure("raised", message, f"{exception} {gist(text)}", facts)
