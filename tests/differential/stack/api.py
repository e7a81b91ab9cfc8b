"""Keeps notes in Postgres: POST adds one, and GET lists them."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TABLE = "create table if not exists notes (note text);"


class Notes(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self._answer("select note from notes order by note;")

    def do_POST(self) -> None:
        note = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self._answer("insert into notes values (:'note');", f"--set=note={note}")

    def _answer(self, query: str, *flags: str) -> None:
        command = [sys.argv[1], "-qAtw", "--set=ON_ERROR_STOP=1", *flags]
        script = (TABLE + query).encode()
        done = subprocess.run(
            command, input=script, stdout=subprocess.PIPE, check=False
        )
        self.send_response(503 if done.returncode else 200)
        self.end_headers()
        self.wfile.write(done.stdout)


address = os.environ["NOMAD_IP_http"], int(os.environ["NOMAD_PORT_http"])
ThreadingHTTPServer(address, Notes).serve_forever()
