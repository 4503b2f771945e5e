#!/usr/bin/python3
"""`boxhome cp` beside tar, rsync and `docker cp`, into a real container. Run it through scripts/bench.

The contenders take turns, each into a container of its own, and each result is checked before it counts.
"""

import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from peers import is_wanted, sh

FILES = 30_000
ROUNDS = 7
SOURCE = Path("/srv/source")
# By their paths, since busybox's shell prefers its own.
OWN = "/usr/local/bin/chown -R 1000:1000 /workspace"
EXTRACT = f"mkdir /workspace; /usr/local/bin/tar -C /workspace -x && {OWN}"
OURS = "`boxhome cp`"
TAR = "tar, then `chown -R`"
RSYNC = "`rsync -a --chown`"
DOCKER = "`docker cp`, then `chown -R`"
BARE = "a bare `docker exec`"
LINES = {
    OURS: "boxhome cp -q {source}/. docker:{name}:/workspace",
    TAR: f"tar -C {{source}} -c . | docker exec -i {{name}} sh -c '{EXTRACT}'",
    # Without -s it quotes for a shell, and `docker exec` has none.
    RSYNC: "rsync -as --blocking-io --chown=1000:1000 -e 'docker exec -i' {source}/ {name}:/workspace",
    DOCKER: f"docker cp {{source}}/. {{name}}:/workspace && docker exec {{name}} {OWN}",
    BARE: "docker exec {name} true",
}
CONTENTS = "find . -type f -exec cksum {} + | sort -k 3 | cksum"


def make_source() -> None:
    """Sizes as in a source tree: most under 4 kB, and a few of hundreds."""
    chance = random.Random(1)
    for number in range(FILES):
        folder = SOURCE / f"{number // 600}/{number // 20 % 30}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file-{number}.js").write_bytes(chance.randbytes(int(chance.lognormvariate(7.3, 1.3))))


def make_image() -> None:
    """busybox, with this machine's own GNU tools for the peers."""
    tools = " ".join(f"/usr/bin/{tool}" for tool in ("tar", "chown", "rsync", "cksum"))
    sh(f"""engine docker; engine root root 1000; cp {tools} root/usr/local/bin
        ldd {tools} | grep -o '/lib[^ ]*' | sort -u | xargs cp --parents -L -t root
        tar -C root -c . | docker import - image""")


def start(name: str) -> None:
    # boxhome's helper is cached by this, as rsync is installed.
    sh(f"docker run -d --network none --name {name} image sleep 9999; boxhome doctor -q --box docker:{name}")


def timed(contender: str, name: str) -> float:
    os.sync()
    began = time.perf_counter()
    sh(LINES[contender].format(source=SOURCE, name=name))
    milliseconds = (time.perf_counter() - began) * 1000
    there = f"docker exec -w /workspace {name} sh -c '{CONTENTS}; find . ! -user 1000'"
    if contender != BARE and sh(there) != sh(f"cd {SOURCE}; {CONTENTS.replace('sort', 'LC_ALL=C sort')}"):
        sys.exit(f"wrong result from {contender}")
    return milliseconds


def compare(title: str, contenders: list[str], run: Callable[[str, str], float], rounds: int) -> None:
    times: dict[str, list[float]] = {contender: [] for contender in contenders}
    for turn in range(rounds):
        for index in range(turn, turn + len(contenders)):
            contender = contenders[index % len(contenders)]
            times[contender].append(run(contender, f"box-{index % len(contenders)}-{turn}"))
    for contender, taken in times.items():
        median = statistics.median(taken)
        ratio = f"{median / statistics.median(times[contenders[0]]):.2f}" if contender != contenders[0] else ""
        print(f"| {title} | {contender} | {median:.0f} ms ({min(taken):.0f} to {max(taken):.0f}) | {ratio} |", flush=True)
        title = ""


def afresh(contender: str, name: str) -> float:
    # No container is removed before the end: ext4 is slow to reuse inodes that it has just freed.
    start(name)
    return timed(contender, name)


def again(contender: str, _: str) -> float:
    with open(SOURCE / "25/0/file-15000.js", "ab") as file:
        file.write(b"more")
    return timed(contender, "ours" if contender == OURS else "theirs")


def peaks(source: str) -> str:
    """The largest resident size on each side, with GNU time around the client's shell for the box's."""
    client = "sh -c 'shift; exec time -q -f %M -o /tmp/box \"$@\"' client"
    copy = ["boxhome", "cp", "-q", "--user", "agent", "--rsh", client, f"{source}/.", "cmd:here:/srv/copied/"]
    # The host's figure would take in its children's, so it is read while it runs.
    host, peak = subprocess.Popen(copy), 0
    while host.poll() is None:
        lines = Path(f"/proc/{host.pid}/status").read_text().splitlines()
        peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))])
        time.sleep(0.01)
    if host.returncode:
        sys.exit(f"the copy of {source} failed")
    sh(f"diff -r {source} /srv/copied; rm -r {source} /srv/copied")
    return f"{peak / 1024:.1f} MB | {int(Path('/tmp/box').read_text()) / 1024:.1f} MB"


def memory() -> None:
    print("\n| Peak memory of `cp` | host | box |\n| --- | --- | --- |")
    for title, make in (
        ("one file of 5 GB", "yes | head -c 5G > large"),
        ("300,000 files", "seq 3000 | xargs mkdir; for d in *; do seq -f $d/file-%g.js 100; done | xargs touch"),
        ("1,000,000 files in one folder", "seq -f file-%.0f.js 1000000 | xargs touch"),
    ):
        sh(f"mkdir /srv/many; cd /srv/many; {make}")
        print(f"| {title} | {peaks('/srv/many')} |", flush=True)


def main() -> None:
    if not Path("/opt/bin/as-agent").exists():
        sys.exit("this runs only inside scripts/box; use scripts/bench")
    first, second = "cp, all new", "cp, one changed"
    if is_wanted(first) or is_wanted(second):
        make_source()
        make_image()
        size = sum(path.stat().st_size for path in SOURCE.rglob("*.js")) / 1e6
        print(f"\n| {FILES:,} files, {size:.0f} MB, into Docker | contender | median (range) | boxhome is times as fast |")
        print("| --- | --- | --- | --- |")
        if is_wanted(first):
            compare(first, [OURS, TAR, RSYNC, DOCKER], afresh, ROUNDS)
        if is_wanted(second):
            for contender, name in ((OURS, "ours"), (RSYNC, "theirs")):
                afresh(contender, name)
            compare(second, [OURS, RSYNC, BARE], again, 2 * ROUNDS + 1)
        sh("docker ps -q | xargs docker rm -f")
    if is_wanted("cp memory"):
        memory()


if __name__ == "__main__":
    main()
