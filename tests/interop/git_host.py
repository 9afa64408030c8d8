"""`git http-backend` as a private Git host: git_host.py PORT FOLDER USER:PASSWORD LFS-URL.

It prints a line for each request, with the CPU seconds that git has used so far. LFS requests go on to
LFS-URL, and `moved.git` leads to `team/app.git`. While FOLDER has a file `hold`, packs wait.
"""

import base64
import os
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT, FOLDER, LOGIN, LFS_URL = int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], sys.argv[4]
PASSED_ON = {
    "Content-Type": "CONTENT_TYPE",
    "Content-Encoding": "HTTP_CONTENT_ENCODING",
    "Git-Protocol": "GIT_PROTOCOL",
}


class Host(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status: int, headers: dict[str, str], body: bytes = b"") -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            chunks.append(chunk)
        return b"".join(chunks)

    def serve(self) -> None:
        body, (path, _, query) = self.body(), self.path.partition("?")
        if self.headers["Authorization"] != "Basic " + base64.b64encode(LOGIN.encode()).decode():
            return self.answer(401, {"WWW-Authenticate": 'Basic realm="git"'})
        if "/info/lfs/" in path:
            return self.answer(307, {"Location": LFS_URL + self.path.split("/info/lfs")[1]})
        if path.startswith("/moved.git/"):
            return self.answer(301, {"Location": self.path.replace("moved", "team/app")})
        while self.command == "POST" and (FOLDER / "hold").exists():
            time.sleep(0.05)
        settings = {
            variable: self.headers[name] for name, variable in PASSED_ON.items() if name in self.headers
        }
        settings |= {"GIT_PROJECT_ROOT": str(FOLDER), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "user"}
        settings |= {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query}
        done = subprocess.run(
            ["git", "http-backend"], input=body, env=os.environ | settings, capture_output=True, check=False
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.answer(int(headers.pop("Status", "200")[:3]), headers, body)

    do_GET = do_POST = serve

    def log_request(self, code: int | str = "", size: int | str = "") -> None:
        times = os.times()
        print(self.command, self.path, code, times.children_user + times.children_system, flush=True)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


with Server(("127.0.0.1", PORT), Host) as server:
    print("ready", flush=True)
    server.serve_forever()
