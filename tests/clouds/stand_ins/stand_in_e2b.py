"""A stand-in for E2B's control plane and for envd."""

import base64
import json
import struct

from stand_in_server import KEY, NOW, TOKEN, Cloud, Refusal, Reply, Route, as_json


def frame(message: object, flags: int = 0) -> bytes:
    text = json.dumps(message).encode()
    return struct.pack(">BI", flags, len(text)) + text


class E2b(Cloud):
    def routes(self) -> list[Route]:
        return [
            ("find", "GET /sandboxes/([^/]+)", self.describe),
            ("wake", "POST /v2/sandboxes/([^/]+)/connect", self.connect),
            ("run", "POST /process.Process/Start", self.start),
            ("put", "POST /files", self.upload),
            ("get", "GET /files", self.download),
        ]

    def describe(self, name: str) -> Reply:
        self.demand("X-API-Key", KEY)
        if name != "one" or self.state == "gone":
            raise Refusal(404, f"sandbox {name} doesn't exist or you don't have access to it")
        ids = {
            "sandboxID": name,
            "templateID": "base",
            "clientID": "c",
            "envdVersion": "0.6.4",
            "envdAccessToken": TOKEN,
        }
        sizes = {"cpuCount": 2, "memoryMB": 512, "diskSizeMB": 1024}
        times = {"startedAt": NOW, "endAt": NOW, "expiresAt": None, "pausedRetentionSeconds": None}
        return as_json({**ids, **sizes, **times, "state": self.state, "domain": None})

    def connect(self, name: str) -> Reply:
        self.describe(name)
        self.wake()
        return self.describe(name)

    def reach_envd(self) -> None:
        if (self.headers["E2b-Sandbox-Id"], self.headers["E2b-Sandbox-Port"], self.state) != (
            "one",
            "49983",
            "running",
        ):
            raise Refusal(502, "The sandbox was not found")
        self.demand("X-Access-Token", TOKEN)
        if self.headers["X-API-Key"]:
            raise Refusal(400, "the account's key has reached the box")

    def start(self) -> Reply:
        self.reach_envd()
        if self.headers["Content-Type"] != "application/connect+json" or self.body[:5] != struct.pack(
            ">BI", 0, len(self.body) - 5
        ):
            raise Refusal(415, "not a Connect stream")
        process, basic = json.loads(self.body[5:])["process"], self.headers["Authorization"]
        user = base64.b64decode(basic.removeprefix("Basic ")).decode().removesuffix(":") if basic else None
        done = self.execute([process["cmd"], *process.get("args", [])], user)
        events: list[object] = [{"start": {"pid": 7}}, {"keepalive": {}}]
        for name, output in (("stderr", done.stderr), ("stdout", done.stdout)):
            pieces = [output[at : at + 1000] for at in range(0, len(output), 1000)]
            events += [{"data": {name: base64.b64encode(piece).decode()}} for piece in pieces]
        events.append({"end": {"exited": True, **({"exitCode": done.returncode} if done.returncode else {})}})
        stream = b"".join(frame({"event": event}) for event in events) + frame({}, 2)
        return Reply(200, stream, {"Content-Type": "application/connect+json"})

    def upload(self) -> Reply:
        self.reach_envd()
        files = {self.query.get("path", name): content for _, name, content in self.form()}
        self.server.record("files", *files)
        try:
            self.server.box.write(files, self.query.get("username"))
        except OSError as error:
            raise Refusal(507, "not enough disk space") if "No space" in str(error) else error
        return as_json([{"name": path.rsplit("/")[-1], "type": "file", "path": path} for path in files])

    def download(self) -> Reply:
        self.reach_envd()
        return self.fetch(self.query["path"])
