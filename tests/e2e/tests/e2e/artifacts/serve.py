"""Serves ./www with tags, ./repos through Git with a login, and a proxy. Notes each answer."""

import base64
import hashlib
import http.server
import os
import pathlib
import subprocess
import urllib.parse

LOGIN = "Basic " + base64.b64encode(b"ann:open sesame").decode()


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self, status: int, body: bytes = b"", *headers: list[str]) -> None:
        with open("answers", "a") as answers:
            print(status, self.path, file=answers)
        self.send_response(status)
        for name, value in (*headers, ["Content-Length", str(len(body))]):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        url = urllib.parse.urlsplit(self.path)
        if ".git/" in url.path:
            return self.git(url)
        file = pathlib.Path("www" + urllib.parse.unquote(url.path))
        if not file.is_file():
            return self.answer(404)
        body = file.read_bytes()
        tag = f'"{hashlib.sha256(body).hexdigest()}"'
        if self.headers["If-None-Match"] == tag:
            return self.answer(304)
        self.answer(200, body, *([["ETag", tag]] if url.path == "/tagged" else []))

    do_POST = do_GET

    def git(self, url: urllib.parse.SplitResult) -> None:
        if self.headers["Authorization"] != LOGIN:
            return self.answer(401, b"", ["WWW-Authenticate", "Basic realm=git"])
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": os.path.abspath("repos"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        ran = subprocess.run(
            ["git", "http-backend"],
            input=sent,
            env=variables,
            capture_output=True,
            check=True,
        )
        head, _, body = ran.stdout.partition(b"\r\n\r\n")
        self.answer(
            200, body, *(line.split(": ", 1) for line in head.decode().splitlines())
        )


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
pathlib.Path("port").write_text(f"{server.server_port}\n")
server.serve_forever()
