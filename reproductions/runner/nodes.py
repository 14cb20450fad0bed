"""Connects the orchestrators of several nodes.

Node 0 leaves its address and a secret in the shared store, and the others connect to it. A connection, unlike
a file, is not delayed by NFS caches, and closes when either side dies.
"""

import hashlib
import os
import secrets
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from pathlib import Path

from reproductions.errors import RunError, UsageError
from reproductions.runner.failures import failure_of_exception
from reproductions.runner.messages import receive, send
from reproductions.runner.resources import Resources
from reproductions.runner.store import Store, read_record, write_record

LOOPBACK = "127.0.0.1"
_HANDSHAKE_ERRORS = (OSError, EOFError, AuthenticationError, AssertionError)
_ADVICE = "Every node must run the same command, with --out on a shared file system."


@dataclass
class Link:
    connection: Connection
    ready: bool = False  # whether the lending node's fork server has started


# Kept for the whole command, which may call run_jobs several times.
_links: dict[tuple[Path, str, int], dict[int, Link]] = {}


def leader_address() -> str:
    address = os.environ.get("MASTER_ADDR") or socket.gethostname()
    return LOOPBACK if address == "localhost" else address


def listen(address: str) -> socket.socket:
    # A host name may resolve to a loopback address on its own host, and to the real one elsewhere.
    return socket.create_server((address if address == LOOPBACK else "", 0))


def join(store: Store, resources: Resources, needless: Callable[[], bool]) -> dict[int, Link]:
    """Links to the other nodes (from node 0) or to node 0, by node rank; none if `needless()` comes first."""
    key = (store.path, resources.launch_id, resources.node_rank)
    if resources.nodes > 1 and not _links.get(key):
        name = hashlib.sha256(resources.launch_id.encode()).hexdigest()[:16]
        meet = _gather if resources.leads else _find_leader
        _links[key] = meet(store.path / f".nodes-{name}.json", resources, needless)
    return _links.get(key, {})


def announce_failure(links: dict[int, Link], error: BaseException, store_path: Path) -> None:
    """From node 0, so that every node ends with the same message."""
    failure = asdict(failure_of_exception(error, "node 0", store_path / "jobs"))
    for link in links.values():
        send(link.connection, {"type": "failed", "failure": failure})


def disconnect(links: dict[int, Link]) -> None:
    for link in links.values():
        link.connection.close()
    links.clear()


def _gather(notice: Path, resources: Resources, needless: Callable[[], bool]) -> dict[int, Link]:
    links: dict[int, Link] = {}
    address, secret, deadline = leader_address(), secrets.token_hex(32), _deadline()
    try:
        with listen(address) as server:
            server.settimeout(0.2)
            record = {"address": address, "port": server.getsockname()[1], "secret": secret}
            write_record(notice, record, mode=0o600)
            while missing := sorted(set(range(1, resources.nodes)) - set(links)):
                if needless():
                    disconnect(links)
                    break
                if time.monotonic() > deadline:
                    raise RunError(f"Node {', '.join(map(str, missing))} did not join in time. {_ADVICE}")
                with suppress(*_HANDSHAKE_ERRORS):
                    connection = _connection(server.accept()[0])
                    deliver_challenge(connection, secret.encode())
                    answer_challenge(connection, secret.encode())
                    if hello := receive(connection):
                        links[hello["node"]] = Link(connection)
                        _check_alike(hello["node"], hello["devices"], resources)
    except BaseException as error:
        announce_failure(links, error, notice.parent)
        disconnect(links)
        raise
    finally:
        notice.unlink(missing_ok=True)
    return links


def _find_leader(notice: Path, resources: Resources, needless: Callable[[], bool]) -> dict[int, Link]:
    deadline = _deadline()
    while not needless():
        # A notice left by a killed launch leads to no server, or to one that does not know its secret.
        if record := read_record(notice, "address", "port", "secret"):
            with suppress(*_HANDSHAKE_ERRORS):
                connection = _connection(socket.create_connection((record["address"], record["port"]), 5))
                answer_challenge(connection, record["secret"].encode())
                deliver_challenge(connection, record["secret"].encode())
                send(connection, {"node": resources.node_rank, "devices": _describe_devices(resources)})
                return {0: Link(connection)}
        if time.monotonic() > deadline:
            where = f" at {record['address']} (MASTER_ADDR sets the address)" if record else ""
            raise RunError(f"Node 0 did not answer in time{where}. {_ADVICE}")
        time.sleep(0.2)
    return {}


def _describe_devices(resources: Resources) -> str:
    return f"{resources.devices} {resources.accelerator} devices"


def _check_alike(node: int, devices: str, resources: Resources) -> None:
    if devices != _describe_devices(resources):
        raise UsageError(
            f"Node {node} has {devices} but node 0 has {_describe_devices(resources)}. "
            "Give every node the same --devices."
        )


def _connection(peer: socket.socket) -> Connection:
    peer.setblocking(True)
    # Reads follow a poll, except in the handshake, where a silent peer must not hold us.
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 30, 0))
    # A node that loses power closes nothing: give it up after two minutes of silence.
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {"KEEPIDLE": 60, "KEEPINTVL": 10, "KEEPCNT": 6, "USER_TIMEOUT": 120_000, "NODELAY": 1}
    for name, value in options.items():
        if hasattr(socket, f"TCP_{name}"):
            peer.setsockopt(socket.IPPROTO_TCP, getattr(socket, f"TCP_{name}"), value)
    return Connection(peer.detach())


def _deadline() -> float:
    text = os.environ.get("SEQREPRO_JOIN_SECONDS", "600")
    if not text.isdecimal():
        raise UsageError(f"SEQREPRO_JOIN_SECONDS is {text!r}, not a whole number.")
    return time.monotonic() + int(text)
