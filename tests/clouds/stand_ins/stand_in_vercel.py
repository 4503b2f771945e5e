"""A stand-in for Vercel Sandbox."""

import gzip
import json
import zlib

from stand_in_server import KEY, Cloud, Refusal, Reply, Route, as_json

SESSION = "POST /v2/sandboxes/sessions/session_1"


class Vercel(Cloud):
    def routes(self) -> list[Route]:
        return [
            ("find", "GET /v2/sandboxes/([^/]+)", self.describe),
            ("run", f"{SESSION}/cmd", self.start),
            ("put", f"{SESSION}/fs/write", self.upload),
            ("get", f"{SESSION}/fs/read", self.download),
        ]

    def error(self, refusal: Refusal) -> Reply:
        return as_json({"error": {"code": refusal.code, "message": refusal.message}}, refusal.status)

    def sign_in(self) -> None:
        # An OIDC token here is one whose signature is the key.
        token = self.headers["Authorization"].removeprefix("Bearer ")
        if token.split(".")[-1] != KEY or self.query.get("teamId") != "team_1":
            raise Refusal(403, f"Not authorized: {token}", "forbidden")

    def describe(self, name: str) -> Reply:
        self.sign_in()
        if (name, self.query["projectId"]) != ("one", "prj_1") or self.state == "gone":
            raise Refusal(404, f"Sandbox {name} not found", "not_found")
        # A new session gets the sandbox's own time limit, which this request cannot set.
        if set(self.query) - {"teamId", "projectId", "resume", "__includeSystemRoutes"}:
            raise Refusal(400, "unknown parameter", "bad_request")
        # Only a client that says so is spared a wake.
        if self.query.get("resume") != "false":
            self.wake()
        session = {"id": "session_1", "status": self.state.replace("paused", "stopped"), "cwd": self.server.box.home}
        return as_json({"sandbox": {"name": name, "currentSessionId": "session_1"}, "session": session, "routes": []})

    def reach_session(self) -> None:
        self.sign_in()
        if self.state != "running":
            raise Refusal(410, "Sandbox has stopped", "sandbox_stopped" if self.state == "paused" else "gone")

    def start(self) -> Reply:
        self.reach_session()
        order = self.json()
        arguments = order.get("args", [])
        command = {"id": "c", "name": order["command"], "args": arguments, "cwd": "/", "sessionId": "session_1"}
        command |= {"startedAt": 0, "exitCode": None}
        done = self.execute([order["command"], *arguments], "root" if order.get("sudo") else None)
        if not (order.get("wait") and order.get("logs")):
            return as_json({"command": command})
        records: list[object] = [{"command": command}]
        for name, output in (("stderr", done.stderr), ("stdout", done.stdout)):
            text = output.decode(errors="replace")
            records += [{"stream": name, "data": text[at : at + 1000]} for at in range(0, len(text), 1000)]
        records.append({"command": {**command, "exitCode": done.returncode}})
        lines = "".join(json.dumps(record) + "\n" for record in records)
        return Reply(200, lines.encode(), {"Content-Type": "application/x-ndjson"})

    def upload(self) -> Reply:
        self.reach_session()
        try:
            self.server.box.extract(gzip.decompress(self.body), self.headers["x-cwd"])
        except (zlib.error, gzip.BadGzipFile) as error:
            raise Refusal(400, str(error), "bad_request") from error
        return as_json({})

    def download(self) -> Reply:
        self.reach_session()
        return self.fetch(self.json()["path"])
