"""JSON messages between the orchestrator, fork servers, workers and other nodes.

To a fork server:    start(worker, order), signal(worker, number)
From a fork server:  ready; and for a worker, started(pid), progress(...), outcome(...), exit(code)
Between nodes, also: stop(number) to node 0; finished(keys) and failed(failure) from it
"""

import json
from multiprocessing.connection import Connection
from typing import Any

from reproductions.runner.job import to_json

Message = dict[str, Any]


def send(connection: Connection, message: Message) -> None:
    """A peer that has gone is noticed by `receive`, not here."""
    payload = to_json(message).encode()
    try:
        connection.send_bytes(payload)
    except OSError:
        return


def receive(connection: Connection) -> Message | None:
    """None once the peer has gone."""
    try:
        return json.loads(connection.recv_bytes())
    except (EOFError, OSError):
        return None
