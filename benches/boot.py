#!/usr/bin/python3
"""`boxhome init` beside tini with gosu, and beside `fix`. It re-owns /home/agent, so run it through scripts/bench."""

import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from peers import AGENT, FILES, FIX, HOME, Contender, changed, empty_home, fill, nothing_is_wrong, sh, timed

INIT = ["boxhome", "init", "--user", "agent"]
# It prints the uid that it runs as, and costs little: it is static.
COMMAND = ["busybox", "id", "-u"]
AS_PROCESS_1 = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
IDLE_SECONDS = 5


def ran_as_agent(out: str) -> bool:
    return out.strip() == str(AGENT)


def compare(name: str, ours: Contender, peer_name: str, peer: Contender, rounds: int) -> None:
    times: tuple[list[float], list[float]] = ([], [])
    for turn in range(rounds + 1):
        for index in (0, 1) if turn % 2 else (1, 0):
            seconds = timed((ours, peer)[index])
            if turn > 0:
                times[index].append(seconds * 1000)
    quartiles = [statistics.quantiles(each, n=4) for each in times]
    cells = [f"{median:.2f} ms ({low:.2f} to {high:.2f})" for low, median, high in quartiles]
    print(f"| {name} | {cells[0]} | {peer_name} {cells[1]} | {quartiles[1][1] / quartiles[0][1]:.2f} |", flush=True)


def fields(pid: int, file: str, names: str) -> int:
    """The sum of the numbers that a file in /proc gives for the matching names."""
    found = re.findall(rf"^(?:{names}):\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)
    if not found:
        sys.exit(f"/proc/{pid}/{file} has no {names}")
    return sum(map(int, found))


def at_rest(name: str, entrypoint: list[str]) -> None:
    """Boots as process 1, and looks at that process while its command waits."""
    argv = [*AS_PROCESS_1, *entrypoint, "sh", "-c", "id -u; exec cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as box:
        if not (box.stdout and ran_as_agent(box.stdout.readline()) and nothing_is_wrong("")):
            sys.exit(f"wrong result from {argv}")
        pid = int(sh(f"ps -o pid= --ppid {box.pid}"))
        time.sleep(0.2)
        before = fields(pid, "status", r"\w*voluntary_ctxt_switches")
        time.sleep(IDLE_SECONDS)
        wakeups = fields(pid, "status", r"\w*voluntary_ctxt_switches") - before
        dirty, private = (fields(pid, "smaps_rollup", names) / 1024 for names in ("Anonymous", r"Private_\w+"))
    print(f"| {name} | {dirty:.2f} MB | {private:.2f} MB | {wakeups} |", flush=True)


def main() -> None:
    if not Path("/opt/bin/as-agent").exists():
        sys.exit("this runs only inside scripts/box; use scripts/bench")
    print(f"{len(os.sched_getaffinity(0))} cores, Linux {os.uname().release}\n")
    print("| Boot | `boxhome init`, median (quartiles) | peer | times as fast |")
    print("| --- | --- | --- | --- |")
    tini_with_gosu = ["tini", "-s", "--", "gosu", "agent"]
    ours = Contender([*INIT, "--no-repair", "--", *COMMAND], ran_as_agent)
    compare("`--no-repair`", ours, "tini with gosu", Contender([*tini_with_gosu, *COMMAND], ran_as_agent), 1000)

    fill(HOME / ".codex/cache", FILES)
    sh(f"chown agent:agent {HOME}/.codex; sync")
    ours = Contender([*INIT, "--", *COMMAND], lambda out: ran_as_agent(out) and nothing_is_wrong(out))
    compare(f"a correct home of {FILES:,} files", ours, "`boxhome fix`", Contender(FIX, changed(0)), 30)

    print(f"\n| As process 1 | anonymous memory | with its own pages of the program | wake-ups in {IDLE_SECONDS} s |")
    print("| --- | --- | --- | --- |")
    sh(f"chown -R root:root {HOME}")
    at_rest(f"`boxhome init`, after repairing {FILES:,} files", [*INIT, "--"])
    at_rest("tini", tini_with_gosu)
    empty_home()


if __name__ == "__main__":
    main()
