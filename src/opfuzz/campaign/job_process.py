"""A job's own process: it runs the searches that the coordinator asks for."""

import os
import queue
import signal
import socket
import sys
import threading
import traceback
from typing import Any

from opfuzz import wire
from opfuzz.errors import OpfuzzError
from opfuzz.worker.pool import OutOfTime, shared_pool


def main() -> None:
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    pool = shared_pool()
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


def _outcome(function: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"value": wire.resolve(function)(**arguments)}
    except OutOfTime:
        return {"error": "interrupted"}
    except OpfuzzError as error:
        return {"error": str(error)}
    except Exception:
        return {"error": f"opfuzz itself failed:\n{traceback.format_exc()}"}
