"""What the stand-ins share: HTTP, the log, and the faults that a test can ask for.

For a request's body:              `over-BYTES`, a 413 for a longer one; `unread-507`, which hangs up without reading it
Before a request is carried out:   a status such as `503`; `429` with a short Retry-After, `429-second` and `429-hour`;
                                   `drop`; `redirect`; `echo`, an error that repeats the request's headers; `stall`;
                                   `429-body`, with the wait in its body; `429-final`, which is not to be repeated;
                                   `gone` and `paused`, a bare 502 from a box that has just become so;
                                   `rootless`, which refuses a command for root; `just-paused`, for E2B's `connect`
After it has been carried out:     `lost`, with no reply; `late-502`; `cut`, half a reply; `short`, half a reply that
                                   claims to be whole; `huge`
In a command's output:             `headless`; `tailless`; `merged`, with a warning in the middle; `noisy`, with one on
                                   each side; `killed`; `terminal`, with CRLF and trimmed; `last-500` bytes; and `slow`,
                                   which Daytona's v2 answers before the command ends
In a file that is put:             `spoilt`
"""

import itertools
import json
import re
import select
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from stand_in_box import Box

KEY = "e2b_5ec2e700000000000000000000000000000000ff"
# Made for one box.
TOKEN = "5ec2e7-token"
MIXED = ["429", "lost", "500", "cut", "drop", "late-502", "503"]
NOW = "2026-01-01T00:00:00Z"


@dataclass
class Reply:
    status: int
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)


def as_json(value: object, status: int = 200) -> Reply:
    return Reply(status, json.dumps(value).encode(), {"Content-Type": "application/json"})


class Refusal(Exception):
    def __init__(self, status: int, message: str, code: str = "") -> None:
        self.status, self.message, self.code = status, message, code


class Server(ThreadingHTTPServer):
    def __init__(self, cloud: type["Cloud"], box: Box, port: int, latency: float) -> None:
        super().__init__(("127.0.0.1", port), cloud)
        self.box, self.latency, self.url = box, latency, f"http://127.0.0.1:{self.server_port}"
        self.directory = Path("/run/clouds") / box.name
        self.directory.mkdir(parents=True)
        for name, text in (("log", ""), ("faults", ""), ("variables", ""), ("state", "running")):
            (self.directory / name).write_text(text)
        self.lock = threading.Lock()
        self.mixed = itertools.cycle(itertools.chain(*((fault, "", "") for fault in MIXED)))
        self.memory: dict[str, Any] = {}

    def record(self, name: str, *lines: str) -> None:
        with open(self.directory / name, "a") as file:
            file.writelines(f"{line}\n" for line in lines)

    def admit(self, verb: str, line: str) -> str:
        """Logs a request, and returns its fault."""
        with self.lock:
            rules = [line.split() for line in (self.directory / "faults").read_text().splitlines() if line]
            fault = next(self.mixed) if rules == [["mixed"]] else ""
            for rule in (rule for rule in rules if rule[0] in (verb, "any") and rule[2] != "0"):
                spent = 3 if rule[3:] not in ([], ["0"]) else 2
                rule[spent], fault = str(int(rule[spent]) - 1), rule[1] if spent == 2 else ""
                (self.directory / "faults").write_text("".join(" ".join(rule) + "\n" for rule in rules))
                break
            self.record("log", f"{verb} {line} {fault}")
            return fault


Route = tuple[str, str, Callable[..., Reply]]


class Cloud(BaseHTTPRequestHandler):
    """One request. A provider lists its routes: a verb, a pattern for the method and path, and what answers it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server
    body: bytes
    fault: str
    query: dict[str, str]
    retry_header = "Retry-After"

    def routes(self) -> list[Route]:
        return []

    def error(self, refusal: Refusal) -> Reply:
        return as_json({"message": refusal.message, "code": refusal.code or refusal.status}, refusal.status)

    @property
    def state(self) -> str:
        return (self.server.directory / "state").read_text().strip()

    def wake(self) -> None:
        (self.server.directory / "state").write_text("running")

    def demand(self, header: str, value: str) -> None:
        if self.headers[header] != value:
            raise Refusal(401, f"invalid credential {self.headers[header]}")

    def json(self) -> Any:
        return json.loads(self.body)

    def form(self) -> list[tuple[str, str, bytes]]:
        """The name, the file name and the content of each field."""
        fields = []
        for part in self.body.split(b"--" + self.headers["Content-Type"].split("boundary=")[1].encode())[1:-1]:
            head, content = part[:-2].split(b"\r\n\r\n", 1)
            names = dict(re.findall(r'(\w+)="([^"]*)"', head.decode()))
            fields.append((names["name"], names.get("filename", ""), content))
        return fields

    def execute(self, argv: list[str], user: str | None, line: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        """With a `line` for its standard input, both outputs are merged."""
        self.server.record("commands", f"{argv} {line!r}")
        if self.fault == "rootless" and user == "root":
            raise Refusal(400, "no command runs as root")
        done = self.server.box.run(argv, user, line, merged=bool(line))
        head, tail, warning = done.stdout[:-40], done.stdout[-40:], b"\nwarning: no locale\n"
        spoilt = {"headless": tail, "tailless": head, "merged": head + warning + tail}
        spoilt |= {"terminal": done.stdout.replace(b"\n", b"\r\n").strip(), "last-500": done.stdout[-500:]}
        done.stdout = (spoilt | {"noisy": warning + done.stdout + warning}).get(self.fault, done.stdout)
        done.returncode = 137 if self.fault == "killed" else done.returncode
        done.stderr = done.stderr or b""
        return done

    def fetch(self, path: str) -> Reply:
        content = self.server.box.read(path)
        if content is None:
            raise Refusal(404, f"{path} does not exist")
        return Reply(200, content, {"Content-Type": "application/octet-stream"})

    def read_body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def answer(self, action: Callable[[], Reply]) -> Reply:
        pause = {"429": "0", "429-second": "1", "429-hour": "3600"}.get(self.fault)
        if pause or self.fault.isdigit():
            reply = self.error(Refusal(int(self.fault[:3]), "an injected fault"))
            reply.headers |= {self.retry_header: pause} if pause else {}
            return reply
        if self.fault == "429-body":
            return as_json({"message": "slow down", "retry_after_seconds": 7200}, 429)
        if self.fault == "429-final":
            return Reply(429, b"too many sandboxes", {"Should-Retry": "false"})
        if self.fault in ("gone", "paused"):
            (self.server.directory / "state").write_text(self.fault)
            return Reply(502, b"<html>Bad Gateway</html>")
        if self.fault == "redirect":
            return Reply(307, b"", {"Location": f"http://localhost:{self.server.server_port}/elsewhere"})
        if self.fault == "echo":
            return self.error(
                Refusal(400, f"bad request: {[value for value in self.headers.values() if '5ec' in value]}")
            )
        if self.fault == "spoilt":
            self.body = self.body[:-999] + bytes([self.body[-999] ^ 1]) + self.body[-998:]
        time.sleep(5 if self.fault == "stall" else 0)
        try:
            return action()
        except Refusal as refusal:
            return self.error(refusal)
        except OSError as error:
            return self.error(Refusal(500, str(error)))

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        self.query, line = dict(parse_qsl(address.query)), f"{self.command} {address.path}"
        routes: list[Route] = [
            *self.routes(),
            ("other", ".*", lambda: self.error(Refusal(404, "not found", "NOT_FOUND"))),
        ]
        verb, match, action = next(
            (verb, m, act) for verb, pattern, act in routes if (m := re.fullmatch(pattern, line))
        )
        self.fault = self.server.admit("wake" if self.query.get("resume") == "true" else verb, line)
        time.sleep(self.server.latency)
        self.close_connection = self.close_connection or self.fault in ("drop", "lost", "cut", "unread-507")
        self.body = b"" if self.fault == "unread-507" else self.read_body()
        if self.fault == "drop":
            return
        if self.fault == "unread-507":
            reply = self.error(Refusal(507, "no room"))
        elif self.fault.startswith("over-") and len(self.body) > int(self.fault[5:]):
            reply = self.error(Refusal(413, "too large"))
        else:
            reply = self.answer(lambda: action(*match.groups()))
        if self.fault == "lost":
            return
        reply = Reply(502, b"<html>Bad Gateway</html>") if self.fault == "late-502" else reply
        body = {"short": reply.body[: len(reply.body) // 2], "huge": reply.body + b" " * 12_000_000}.get(
            self.fault, reply.body
        )
        self.send_response(reply.status)
        for name, value in {**reply.headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if self.fault == "cut" else body)

    do_POST = do_GET

    def do_CONNECT(self) -> None:
        """As a proxy, for which every host is this server."""
        self.server.admit("proxy", self.path)
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", self.server.server_port)) as far:
            other = {far: self.connection, self.connection: far}
            while data := (end := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[end].sendall(data)

    def log_message(self, format: str, *args: object) -> None:
        pass
