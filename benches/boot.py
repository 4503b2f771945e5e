#!/usr/bin/python3
"""`boxhome init` beside tini with gosu, and beside `fix`."""

import re
import subprocess
import sys
import time
from pathlib import Path

from harness import AGENT, FILES, HOME, Contender, compare, empty_home, fill, is_wanted, row, sh
from repairs import FIX, changed, nothing_is_wrong

INIT = ["boxhome", "init", "--user", "agent"]
TINI_WITH_GOSU = ["tini", "-s", "--", "gosu", "agent"]
# It prints the uid that it runs as, and costs little: it is static.
COMMAND = ["busybox", "id", "-u"]
AS_PROCESS_1 = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
IDLE_SECONDS = 5


def ran_as_agent(out: str) -> bool:
    return out.strip() == str(AGENT)


def fields(pid: int, file: str, names: str) -> int:
    """The sum of the numbers that a file in /proc gives for the matching names."""
    found = re.findall(rf"^(?:{names}):\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)
    if not found:
        sys.exit(f"/proc/{pid}/{file} has no {names}")
    return sum(map(int, found))


def at_rest() -> None:
    """Boots as process 1, and looks at that process while its command waits."""
    argv = [*AS_PROCESS_1, *INIT, "--", "sh", "-c", "id -u; exec cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as box:
        if not (box.stdout and ran_as_agent(box.stdout.readline()) and nothing_is_wrong("")):
            sys.exit(f"wrong result from {argv}")
        pid = int(sh(f"ps -o pid= --ppid {box.pid}"))
        time.sleep(0.2)
        before = fields(pid, "status", r"\w*voluntary_ctxt_switches")
        time.sleep(IDLE_SECONDS)
        wakeups = fields(pid, "status", r"\w*voluntary_ctxt_switches") - before
        private = fields(pid, "smaps_rollup", r"Private_\w+") / 1024
    work = f"`init` as process 1, after repairing {FILES:,} files"
    row("memory", work, f"{wakeups} wake-ups in {IDLE_SECONDS} s", f"{private:.1f} MB, private")


def main() -> None:
    if is_wanted(work := "`init --no-repair`"):
        ours = Contender("", [*INIT, "--no-repair", "--", *COMMAND], ran_as_agent)
        peer = Contender("tini with gosu", [*TINI_WITH_GOSU, *COMMAND], ran_as_agent)
        compare(work, ours, [peer], Contender("", ["bare", "boot", str(AGENT), *COMMAND], ran_as_agent), 1000)
    if is_wanted(work := f"`init`, a correct home of {FILES:,} files"):
        fill(HOME / ".codex/cache", FILES)
        sh(f"chown agent:agent {HOME}/.codex; sync")
        ours = Contender("", [*INIT, "--", *COMMAND], lambda out: ran_as_agent(out) and nothing_is_wrong(out))
        compare(work, ours, [Contender("`boxhome fix`", FIX, changed(0))], None, 30)
        sh(f"chown -R root:root {HOME}")
        at_rest()
        empty_home()


if __name__ == "__main__":
    main()
