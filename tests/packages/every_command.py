"""Calls each function of the installed wheel, in the box of bindings.rs. It leaves the reports in reports/."""

import json
import os
import pickle
import subprocess
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import boxhome

R = TypeVar("R", bound=Mapping[str, object])
HOME = Path("/home/agent")
seen: Counter[object] = Counter()


def kept(report: R) -> R:
    Path(f"reports/{report['command']}-{seen[report['command']]}.json").write_text(json.dumps(report))
    seen[report["command"]] += 1
    return report


def failure(call: Callable[[], object]) -> boxhome.BoxhomeError:
    try:
        call()
    except boxhome.BoxhomeError as error:
        if error.report:
            kept(error.report)
        return error
    raise AssertionError("it did not fail")


def sh(script: str) -> None:
    subprocess.run(["bash", "-ec", script], check=True)


def checks_and_repairs() -> None:
    odd = os.fsdecode(b"--dry-run\xff")
    (HOME / odd).mkdir()
    found = kept(boxhome.doctor(odd, user=1002, cwd=HOME))
    assert not found["ok"] and found["findings"][0]["code"] == "wrong-owner" and found["findings"][0]["blocker_base64"]
    assert kept(boxhome.fix([odd], user="agent", dry_run=True, cwd=HOME))["summary"]["changes"][0]["path_base64"]
    assert boxhome.fix(odd, user="agent", dry_run=False, exclude="-x", cwd=HOME)["summary"]["changed"] == 1
    assert (HOME / odd).stat().st_uid == 1002

    fleet = kept(boxhome.doctor(box=["cmd:bare", "cmd:missing"], rsh="enter", jobs=2, timeout=30.5))
    assert fleet["summary"] == {"boxes": 2, "failed": 1} and fleet["boxes"][1]["error"]
    assert kept(boxhome.fix(box=["cmd:bare", "cmd:root"], rsh="enter"))["boxes"][0]["ok"]


def errors() -> None:
    error = pickle.loads(pickle.dumps(failure(lambda: boxhome.doctor(user="nobody-here"))))
    assert (error.code, error.retryable) == ("unknown-user", False) and "nobody-here" in str(error)
    assert failure(lambda: boxhome.doctor(timeout="soon")).code == "usage"
    assert failure(lambda: boxhome.fix(box=[], user="agent")).code == "usage"
    assert failure(lambda: boxhome.fix([], user="agent")).code == "usage"
    assert failure(lambda: boxhome.exec("--version", ["id"])).code == "usage"
    assert failure(lambda: boxhome.init(["true"], user="agent", uid=0)).report


def copies() -> None:
    Path("--delete").write_text("text")
    assert kept(boxhome.cp("--delete", "-n", dry_run=True))["summary"]["changes"]
    assert kept(boxhome.cp([Path("--delete")], "-n", chmod="-r"))["summary"]["bytes"] == 4
    assert Path("-n").stat().st_mode & 0o444 == 0
    assert kept(boxhome.pack("project", output="-a.tgz"))["summary"]["files"] == 2
    assert kept(boxhome.unpack("-", "-out", input=Path("-a.tgz").read_bytes()))["summary"]["files"] == 2
    assert Path("-out/a").exists()


def programs() -> None:
    sh("mkdir /srv/closed")
    watched = kept(
        boxhome.why(["sh", "-c", "echo noise; mkdir /srv/closed/x; exit $N"], user="agent", environ={"N": "5"})
    )
    assert watched["summary"]["status"] == 5 and watched["findings"][0]["refused"]["operation"] == "mkdir"
    assert boxhome.exec("agent", ["sh", "-c", "exit $(($(id -u) - 1000))"]) == 2
    assert boxhome.init(["sh", "-c", "kill $$"], user="agent") == 143
    sh(f"{boxhome.BINARY} init --user agent --report reports/init.json -- true")

    assert kept(boxhome.hook("claude", install=True))["summary"]["changed"]
    assert failure(lambda: boxhome.hook("claude")).code == "usage"

    assert kept(boxhome.daemon_enable("codex", user="agent", no_start=True))["summary"]["state"] == "unsupported"
    for action in boxhome.daemon_restore, boxhome.daemon_logs, boxhome.daemon_disable, boxhome.daemon_status:
        assert kept(action("codex", user="agent"))["summary"]["socket"] == "absent"


def images() -> None:
    sh("docker save image > image.tar; echo 'FROM scratch' > Containerfile")
    audited = kept(boxhome.audit("image.tar", env=["A=b"], containerfile="Containerfile"))
    assert audited["summary"]["layers"] == 1 and audited["findings"][0]["step"]["number"] == 1


def travels() -> None:
    # A box that shares this filesystem, and so has git.
    sh("""printf '#!/bin/sh\nshift; cd /; exec env -i PATH=/usr/bin:/bin "$@"\n' > /opt/bin/twin; chmod 755 /opt/bin/twin
        git config --global user.name t; git config --global user.email t@example.invalid
        git init -q app; echo a > app/a; git -C app add a; git -C app commit -qm one""")
    name = "01a2b136-147c-7222-b7d6-fbe8daaf3991"
    rollout = Path.home() / f".codex/sessions/2026/01/02/rollout-2026-01-02T03-04-05-{name}.jsonl"
    rollout.parent.mkdir(parents=True)
    rollout.write_text(json.dumps({"type": "session_meta", "payload": {"id": name, "cwd": "/srv/app"}}) + "\n")

    assert kept(boxhome.seed("git", to="cmd:x", rsh="twin", user="agent"))["summary"]["files"] == 1
    assert boxhome.seed("git", to="cmd:x", rsh="twin", user="agent", credentials=True)["ok"]
    assert kept(boxhome.push("app", "cmd:x:app", rsh="twin", user="agent"))["summary"]["refs"]
    sent = kept(boxhome.teleport("codex", to="cmd:x:app", rsh="twin", user="agent", cwd="app"))
    assert name in sent["summary"]["resume"]
    assert boxhome.teleport("codex", id=name, from_="cmd:x:app", rsh="twin", user="agent", cwd="app")["ok"]
    (HOME / "app/a").write_text("changed")
    assert kept(boxhome.pull("cmd:x:app", "app", rsh="twin", user="agent"))["summary"]["files"] == 1
    assert kept(boxhome.undo(cwd="app"))["summary"]["pulls"][0]["box"] == "cmd:x"
    assert Path("app/a").read_text() == "a\n"

    waiting = kept(boxhome.status(diff=True, exit_code=True, cwd="app"))
    assert not waiting["ok"] and "+changed" in str(waiting["summary"].get("diff"))
    assert kept(boxhome.handback(cwd="app"))["summary"]["changes"][0]["kind"] == "modified"
    sh("ln -s /bin/true /usr/local/bin/codex")
    assert name in kept(boxhome.handoff("cmd:y:second", rsh="twin", user="agent", cwd="app"))["summary"]["resume"]
    assert len(kept(boxhome.status(cwd="app"))["boxes"]) == 2
    assert kept(boxhome.forget("cmd:y", cwd="app"))["ok"] and boxhome.push(cwd="app")["box"] == "cmd:x"


for part in checks_and_repairs, errors, copies, programs, images, travels:
    part()
rules = json.loads(Path("report.schema.json").read_bytes())["allOf"]
assert set(seen) == {rule["if"]["properties"]["command"]["const"] for rule in rules}, "call each command here"
