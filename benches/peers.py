#!/usr/bin/python3
"""boxhome beside `chown -R` and `find`. It re-owns /home/agent, so run it through scripts/bench.

The contenders of a comparison take turns, so that the machine's drift falls on all alike. Each
run starts from the same state with a warm cache, and its result is checked before it counts.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HOME = Path("/home/agent")
AGENT = 1002
FILES = 100_000
ROUNDS = 15
FIX = ["boxhome", "fix", "--user", "agent", "--json"]
DOCTOR = ["boxhome", "doctor", "--user", "agent", "--json"]
CHOWN = ["chown", "-R", "agent:agent", str(HOME)]
FIND = ["find", str(HOME), "!", "-uid", str(AGENT)]


@dataclass
class Contender:
    argv: list[str]
    is_right: Callable[[str], bool]
    status: int = 0


def sh(script: str) -> str:
    done = subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout.strip()


def is_wanted(name: str) -> bool:
    return len(sys.argv) == 1 or any(word in name.replace(",", "").split() for word in sys.argv[1:])


def fill(top: Path, files: int, per_folder: int = 100) -> None:
    """Makes small files that are the agent's, in folders two levels deep."""
    for number in range(files):
        folder = number // per_folder
        path = f"{top}/{folder // 32}/{folder % 32}"
        if number % per_folder == 0:
            os.makedirs(path)
        with open(f"{path}/file-{number}.txt", "wb") as file:
            file.write(b"x" if files <= FILES else b"")
    sh(f"chown -R agent:agent {top}")


def empty_home() -> None:
    sh(f"find {HOME} -mindepth 1 -delete")


def nothing_is_wrong(_: str) -> bool:
    return sh(" ".join(FIND)) == ""


def changed(count: int) -> Callable[[str], bool]:
    return lambda out: json.loads(out)["summary"]["changed"] == count and nothing_is_wrong(out)


def timed(contender: Contender) -> float:
    start = time.perf_counter()
    done = subprocess.run(contender.argv, stdout=subprocess.PIPE, text=True, check=False)
    seconds = time.perf_counter() - start
    if done.returncode != contender.status or not contender.is_right(done.stdout):
        sys.exit(f"wrong result from {contender.argv}: exit {done.returncode}\n{done.stdout}")
    return seconds


def compare(name: str, ours: Contender, peer: Contender, prepare: Callable[[], object], rounds: int = ROUNDS) -> None:
    times: tuple[list[float], list[float]] = ([], [])
    for turn in range(rounds + 1):
        for index in (0, 1) if turn % 2 else (1, 0):
            prepare()
            os.sync()
            seconds = timed((ours, peer)[index])
            if turn > 0:
                times[index].append(seconds * 1000)
    cells = [f"{statistics.median(t):.0f} ms ({min(t):.0f} to {max(t):.0f})" for t in times]
    ratio = statistics.median(times[1]) / statistics.median(times[0])
    print(f"| {name} | {cells[0]} | `{peer.argv[0]}` {cells[1]} | {ratio:.2f} |", flush=True)


def on_disk() -> None:
    fill(HOME / ".codex/cache", FILES)
    sh(f"chown agent:agent {HOME}/.codex")
    entries = int(sh(f"find {HOME} | wc -l"))
    stray = HOME / f".codex/cache/15/20/file-{FILES // 2}.txt"
    chown = Contender(CHOWN, nothing_is_wrong)

    def spoil_one() -> None:
        os.chown(stray, 0, 0)

    def spoil_all() -> None:
        sh(f"chown -R root:root {HOME}")

    if is_wanted(name := "fix, one wrong"):
        compare(name, Contender(FIX, changed(1)), chown, spoil_one)
    if is_wanted(name := "fix, all wrong"):
        compare(name, Contender(FIX, changed(entries)), chown, spoil_all)
    if is_wanted(name := "doctor, one wrong"):
        doctor = Contender(DOCTOR, lambda out: f'"blocker": "{stray}"' in out, status=1)
        compare(name, doctor, Contender(FIND, lambda out: out.strip() == str(stray)), spoil_one)
    empty_home()


def on_overlay(name: str) -> None:
    layers = Path("/srv/layers")
    fill(layers / "lower/home/.codex/cache", FILES)
    sh(f"chown -R agent:agent {layers}/lower/home; mkdir {layers}/root")

    def start_afresh() -> None:
        # The home lies inside the overlay, as it does in a container's root.
        sh(f"""cd {layers}; if mountpoint -q root; then umount {HOME} root; fi
            rm -rf upper work; mkdir upper work
            mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work root
            mount --bind root/home {HOME}""")

    def copied_nothing_up(out: str) -> bool:
        return changed(0)(out) and not os.listdir(layers / "upper")

    compare(name, Contender(FIX, copied_nothing_up), Contender(CHOWN, nothing_is_wrong), start_afresh, 3)
    sh(f"umount {HOME} {layers}/root; rm -rf {layers}")


def peak_megabytes(argv: list[str]) -> float:
    """The largest resident size of the process or its worker."""
    subprocess.run(["time", "-q", "-f", "%M", "-o", "/tmp/peak", *argv], stdout=subprocess.DEVNULL, check=False)
    return int(Path("/tmp/peak").read_text()) / 1024


def memory() -> None:
    print("\n| 1,000,000 files | `doctor`, right | `doctor`, all wrong | `fix`, all wrong |")
    print("| --- | --- | --- | --- |")
    for shape, per_folder in (("100 in each folder", 100), ("all in one folder", 10 * FILES)):
        fill(HOME / ".codex", 10 * FILES, per_folder)
        peaks = [peak_megabytes(DOCTOR)]
        sh(f"find {HOME} -type f -execdir chown root {{}} +")
        peaks += [peak_megabytes(DOCTOR), peak_megabytes(FIX)]
        if not nothing_is_wrong(""):
            sys.exit("fix left entries that are not the agent's")
        print(f"| {shape} | " + " | ".join(f"{peak:.1f} MB" for peak in peaks) + " |", flush=True)
        empty_home()


def main() -> None:
    if not Path("/opt/bin/as-agent").exists():
        sys.exit("this runs only inside scripts/box; use scripts/bench")

    filesystem = sh(f"findmnt -n -o FSTYPE -T {HOME}").split()[-1]
    print(f"{len(os.sched_getaffinity(0))} cores, Linux {os.uname().release}, {filesystem}\n")
    print(f"| {FILES:,} files | boxhome, median (range) | peer | times as fast |")
    print("| --- | --- | --- | --- |")
    on_disk()
    if is_wanted(name := "fix, none wrong, on overlayfs"):
        on_overlay(name)
    if is_wanted("memory"):
        memory()


if __name__ == "__main__":
    main()
