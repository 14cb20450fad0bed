"""A loopback HTTP server for download tests, which can misbehave as real hosts do.

with FileServer({"a/b.gz": b"..."}) as server:
    download(Remote(f"{server.url}/a/b.gz", checksum), folder)
"""

import hashlib
import re
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit


class Request(NamedTuple):
    name: str
    range: str | None


class FileServer:
    """Serves `files`, a dict of name to bytes. Every attribute may be changed while it runs."""

    def __init__(self, files=None):
        self.files = dict(files or {})
        self.requests = []
        self.honours_ranges = True
        self.break_after = None  # bytes of each reply that are sent before the connection drops
        self.status = None  # answer everything with this error
        self.faults = []  # for the next requests, each a status or "drop"
        self.headers = {}  # sent with every file
        self.silent = False  # accept connections and never answer
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()


@contextmanager
def refusing_url():
    """The address of a port that is held, so that nothing else can take it, but refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        owner, name = self.server.owner, unquote(urlsplit(self.path).path).lstrip("/")
        owner.requests.append(Request(name, self.headers["Range"]))
        fault = owner.faults.pop(0) if owner.faults else None
        if owner.silent:
            owner._closing.wait()
            return
        if fault:
            if fault != "drop":
                self.send_response(fault)
                self.end_headers()
            return
        if owner.status or name not in owner.files:
            self.send_error(owner.status or 404)
            return
        content = owner.files[name]
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "") if owner.honours_ranges else None
        start = int(wanted[1]) if wanted else 0
        if wanted and start >= len(content):
            self.send_error(416)
            return
        self.send_response(206 if wanted else 200)
        if wanted:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - start))
        for header, value in {"ETag": hashlib.sha1(content).hexdigest(), **owner.headers}.items():
            self.send_header(header, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[start:][: owner.break_after])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
