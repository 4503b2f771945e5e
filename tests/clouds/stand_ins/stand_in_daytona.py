"""Stand-ins for Daytona's two platforms. Each knows nothing of the other's boxes."""

from stand_in_server import KEY, NOW, TOKEN, Cloud, Refusal, Reply, Route, as_json

FRAME = 1000
FRAMES_IN_PAGE = 100


class Daytona(Cloud):
    def find(self, name: str) -> None:
        self.demand("Authorization", f"Bearer {KEY}")
        if name != "one" or self.state == "gone":
            raise Refusal(404, f"Sandbox {name} not found", "NOT_FOUND")

    def deny(self) -> Reply:
        """As the other platform."""
        self.demand("Authorization", f"Bearer {KEY}")
        raise Refusal(404, "Sandbox not found", "NOT_FOUND")

    def wake(self) -> None:
        """The SDK sends no settings with a start or a resume, so the box keeps its own timers."""
        if self.body or self.query:
            raise Refusal(400, "this request takes no parameters")
        super().wake()

    def reach_toolbox(self, token: str = KEY) -> None:
        self.demand("Authorization", f"Bearer {token}")
        if self.state != "running":
            raise Refusal(
                *((404, "no such sandbox") if self.state == "gone" else (409, "paused", "SANDBOX_NOT_RUNNING"))
            )

    def upload_many(self) -> Reply:
        self.reach_toolbox()
        fields = {name: content for name, _, content in self.form()}
        paths = [fields[f"files[{index}].path"].decode() for index in range(len(fields) // 2)]
        files = {path: fields[f"files[{index}].file"] for index, path in enumerate(paths)}
        self.server.box.write(files)
        return as_json({"errors": [], "files": [{"path": path, "bytes": len(files[path])} for path in files]})

    def download(self) -> Reply:
        self.reach_toolbox()
        return self.fetch(self.query["path"])


class DaytonaV2(Daytona):
    def routes(self) -> list[Route]:
        return [
            ("other", "GET /v0/sandbox/.*", self.deny),
            ("find", "POST /v2/auth/token", self.exchange),
            ("find", "GET /v2/sandboxes/([^/]+)", self.describe),
            ("wake", "POST /v2/sandboxes/([^/]+)/resume", self.resume),
            ("find", "POST /v2/sandboxes/([^/]+)/access-token", self.mint),
            ("run", "POST /toolbox/one/processes", self.start),
            ("other", "GET /toolbox/one/processes/([^/]+)/wait", lambda name: as_json(self.server.memory[name])),
            ("other", "GET /toolbox/one/processes/([^/]+)/logs", lambda name: as_json(self.page(name))),
            ("put", "POST /toolbox/one/files/upload", self.upload),
            ("put", "POST /toolbox/one/files/bulk-upload", self.upload_many),
            ("get", "GET /toolbox/one/files/download", self.download),
        ]

    def reach_toolbox(self, token: str = TOKEN) -> None:
        super().reach_toolbox(token)

    def exchange(self) -> Reply:
        if (self.json()["subject_token"], self.json()["project_id"]) != ("a-jwt", "prj_1"):
            raise Refusal(401, "invalid token")
        return as_json({"access_token": KEY, "expires_in": 600})

    def describe(self, name: str) -> Reply:
        self.find(name)
        sizes = {"cores_max": 1, "cpu": 1, "disk_mib": 1024, "memory_mib": 512, "port_map": []}
        ids = {"id": name, "name": name, "class": "linux", "region_id": "eu", "user": self.server.box.user}
        return as_json({**ids, **sizes, "status": self.state, "toolbox_proxy_url": f"{self.server.url}/toolbox"})

    def resume(self, name: str) -> Reply:
        self.find(name)
        if self.state != "paused":
            raise Refusal(409, "the sandbox is not paused", "CONFLICT")
        self.wake()
        return self.describe(name)

    def mint(self, name: str) -> Reply:
        self.find(name)
        token = {"access_token": TOKEN, "token_type": "Bearer", "expires_at": "2999-01-01T00:00:00Z"}
        return as_json({**token, "operations": ["toolbox"], "ports": None}, 201)

    def start(self) -> Reply:
        self.reach_toolbox()
        order, name = self.json(), f"process-{len(self.server.memory)}"
        done = self.execute(order.get("argv") or ["sh", "-c", order["shellCommand"]], order.get("user"))
        self.server.memory[name] = end = {"exitCode": done.returncode, "reason": "exited"}
        self.server.memory[f"{name} frames"] = [
            {
                "channel": channel,
                "data": output[at : at + FRAME].decode(errors="replace"),
                "cursor": "0",
                "timestamp": 0,
            }
            for channel, output in (("stderr", done.stderr), ("stdout", done.stdout))
            for at in range(0, len(output), FRAME)
        ]
        record = {
            "id": name,
            "kind": "exec",
            "cwd": "/",
            "createdAt": NOW,
            "keepLogs": "on_exit_ttl",
            "stdin": "closed",
        }
        ended = {**end, "state": "terminal", **({"logs": self.page(name)} if "logs" in self.query else {})}
        is_over = "waitMs" in self.query and self.fault != "slow"
        return as_json(
            {**record, "truncatedHead": self.fault == "headless", **(ended if is_over else {"state": "running"})}, 201
        )

    def page(self, name: str) -> object:
        frames, start = self.server.memory[f"{name} frames"], int(self.query.get("cursor", 0))
        end = start + (FRAMES_IN_PAGE if self.command == "POST" else 1)
        where = {"nextCursor": str(end), "eof": end >= len(frames), "truncatedHead": self.fault == "headless"}
        return {"frames": frames[start:end], **where}

    def upload(self) -> Reply:
        self.reach_toolbox()
        path, content = self.query["path"], next(content for name, _, content in self.form() if name == "file")
        self.server.box.write({path: content})
        return as_json({"path": path, "bytes": len(content)})


class DaytonaV0(Daytona):
    retry_header = "Retry-After-authenticated"

    def routes(self) -> list[Route]:
        return [
            ("other", "GET /v2/sandboxes/.*", self.deny),
            ("find", "GET /v0/sandbox/([^/]+)", self.describe),
            ("wake", "POST /v0/sandbox/([^/]+)/start", self.start),
            ("run", "POST /toolbox/one/process/execute", self.run_line),
            ("put", "POST /toolbox/one/files/bulk-upload", self.upload_many),
            ("get", "GET /toolbox/one/files/download", self.download),
        ]

    def describe(self, name: str) -> Reply:
        self.find(name)
        ids = {"id": name, "name": name, "organizationId": "org_1", "user": self.server.box.user, "target": "eu"}
        settings = {"env": {}, "labels": {}, "public": False, "networkBlockAll": False, "kvm": False}
        sizes = {"cpu": 1, "gpu": 0, "memory": 1, "disk": 1}
        state = {"running": "started", "paused": "stopped"}.get(self.state, self.state)
        return as_json({**ids, **settings, **sizes, "state": state, "toolboxProxyUrl": f"{self.server.url}/toolbox"})

    def start(self, name: str) -> Reply:
        self.find(name)
        self.wake()
        return self.describe(name)

    def run_line(self) -> Reply:
        self.reach_toolbox()
        done = self.execute(["zsh"], None, self.json()["command"].encode())
        return as_json({"exitCode": done.returncode, "result": done.stdout.decode(errors="replace")})
