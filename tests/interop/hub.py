"""A stand-in for a Hugging Face Hub with one private model, `team/model`: hub.py PORT FOLDER TOKEN.

Like the Hub, it pages its tree, offers Xet, and redirects large files to another host,
which refuses the token.
"""

import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

COMMIT = "c0" * 20
LARGE_BYTES = 1 << 20
PORT, FOLDER, TOKEN = int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
FILES = {
    str(file.relative_to(FOLDER)): file.read_bytes() for file in sorted(FOLDER.rglob("*")) if file.is_file()
}


def entry(name: str, content: bytes) -> dict[str, object]:
    git_id = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    large = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 134}
    offers = {"lfs": large, "xetHash": "ab" * 32} if len(content) >= LARGE_BYTES else {}
    return {"type": "file", "path": name, "size": len(content), "oid": git_id, **offers}


ENTRIES = {name: entry(name, content) for name, content in FILES.items()}


class Server(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status: int, body: bytes = b"", **headers: object) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content_Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


class Storage(Server):
    def do_GET(self) -> None:
        if "Authorization" in self.headers:
            self.answer(400)
        else:
            self.answer(200, FILES[unquote(self.path[1:])])


STORAGE = ThreadingHTTPServer(("127.0.0.1", 0), Storage)


class Hub(Server):
    def do_GET(self) -> None:
        _, _, path, query, _ = urlsplit(self.path)
        name = unquote(path.removeprefix(f"/team/model/resolve/{COMMIT}/"))
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.answer(401)
        elif path in [f"/api/models/team/model/revision/{revision}" for revision in ("main", "v1", COMMIT)]:
            siblings = [{"rfilename": name} for name in FILES]
            self.answer(200, json.dumps({"id": "team/model", "sha": COMMIT, "siblings": siblings}).encode())
        elif path == f"/api/models/team/model/tree/{COMMIT}" and "cursor" in query:
            self.answer(200, json.dumps(list(ENTRIES.values())[2:]).encode())
        elif path == f"/api/models/team/model/tree/{COMMIT}":
            self.answer(
                200, json.dumps(list(ENTRIES.values())[:2]).encode(), Link=f'<{path}?cursor=2>; rel="next"'
            )
        elif name not in FILES:
            self.answer(404, X_Error_Code="EntryNotFound")
        elif isinstance(large := ENTRIES[name].get("lfs"), dict):
            place = f"http://127.0.0.1:{STORAGE.server_port}/{name}"
            self.answer(
                302, Location=place, X_Linked_Etag=large["oid"], X_Linked_Size=large["size"], X_Xet_Hash="ab"
            )
        else:
            self.answer(200, FILES[name], ETag=f'"{ENTRIES[name]["oid"]}"', X_Repo_Commit=COMMIT)

    do_HEAD = do_GET


threading.Thread(target=STORAGE.serve_forever, daemon=True).start()
ThreadingHTTPServer(("127.0.0.1", PORT), Hub).serve_forever()
