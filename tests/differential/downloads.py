"""The server from which the cases fetch their artifacts."""

import gzip
import io
import json
import lzma
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from .lab import LOOPBACK

TREE = {"top.txt": 0o644, "app/bin/run": 0o755, "app/conf/a.conf": 0o600}


def _tar() -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, mode in TREE.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(name), mode
            archive.addfile(entry, io.BytesIO(name.encode()))
    return packed.getvalue()


def _zip() -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, mode in TREE.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100000 | mode) << 16
            archive.writestr(entry, name)
    return packed.getvalue()


FILES = {
    "plain.txt": b"plain",
    "two words.txt": b"two words",
    "one.txt.gz": gzip.compress(b"one"),
    "greeting.tpl": b'from {{ env "NOMAD_TASK_NAME" }} on {{ env "meta.rack" }}',
    "tree.tar": _tar(),
    "tree.tgz": gzip.compress(_tar()),
    "tree.tar.gz": gzip.compress(_tar()),
    "tree.tar.xz": lzma.compress(_tar()),
    "tree.zip": _zip(),
    "packed": _zip(),
}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        echo = json.dumps([url.query, self.headers["X-Probe"]]).encode()
        body = (FILES | {"echo": echo}).get(unquote(url.path[1:]))
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, format: str, *args: object) -> None:
        pass


def serve() -> str:
    """Return its URL. It ends with the program."""
    server = ThreadingHTTPServer((LOOPBACK, 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://{LOOPBACK}:{server.server_port}"
