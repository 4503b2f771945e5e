#!/usr/bin/python3
"""boxhome beside the makers' SDKs, against the stand-ins of tests/clouds. Run it through scripts/bench.

Each request is held for 100 ms. The contenders take turns, and each result is checked before it counts.
"""

import os
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from makers import CONNECT
from peers import is_wanted, sh

FILES = 1000
ROUNDS = 3
LARGE_BYTES = 2_000_000_000
SOURCE = Path("/srv/cloud-source")
CONTENTS = "find . -type f -exec cksum {} + | LC_ALL=C sort -k 3 | cksum"
CALLS = {
    "e2b": "files.write_files",
    "daytona-v2": "fs.write_many",
    "daytona-v0": "fs.upload_files",
    "vercel": "fs.batch",
}


@contextmanager
def stand_in(kind: str, latency: float) -> Iterator[tuple[str, Path]]:
    """Gives the box's name and its root folder, once the helper is cached there."""
    sh(f"stand_in.py {kind} --latency {latency}")
    try:
        os.environ.update(re.findall(r"(\w+)=(.*)", Path("/run/exports").read_text()))
        name = f"{kind.split('-')[0]}:one"
        sh(f"boxhome doctor -q --box {name} /tmp")
        yield name, Path(f"/srv/boxes/{kind}/rootfs")
    finally:
        sh(f"runc delete --force {kind}; rm -r /srv/boxes/{kind} /run/clouds/{kind}")


def counted(kind: str, work: Callable[[], object]) -> tuple[int, int]:
    """The requests that are no chunks, and the chunks."""
    log = Path(f"/run/clouds/{kind}/log")
    log.write_text("")
    work()
    verbs = [line.split()[0] for line in log.read_text().splitlines()]
    chunks = verbs.count("put") + verbs.count("get")
    return len(verbs) - chunks, chunks


def compare(kind: str, name: str, root: Path) -> None:
    def with_sdk(there: str) -> None:
        files = {f"{there}/{path.relative_to(SOURCE)}": path.read_bytes() for path in SOURCE.rglob("*.js")}
        CONNECT[kind]().write(files)

    def one_changed(_: str) -> None:
        with open(SOURCE / "0/file-0.js", "ab") as file:
            file.write(b"more")
        sh(f"boxhome cp -q {SOURCE}/. {name}:/tmp/kept")

    contenders: dict[str, Callable[[str], object]] = {
        "`doctor`": lambda _: sh(f"boxhome doctor -q --box {name} --profile codex"),
        "`fix`": lambda _: sh(f"boxhome fix -q --box {name} --profile codex"),
        "`cp`, all new": lambda there: sh(f"boxhome cp -q {SOURCE} {name}:{there}"),
        "`cp`, one changed": one_changed,
        f"the SDK's `{CALLS[kind]}`": with_sdk,
    }
    times: dict[str, list[float]] = {contender: [] for contender in contenders}
    requests = {}
    # The first round, in which Python imports the SDK, is not counted.
    for turn in range(ROUNDS + 1):
        for index, (contender, run) in enumerate(contenders.items()):
            there = "/tmp/kept" if run is one_changed else f"/tmp/copy-{turn}-{index}"
            began = time.perf_counter()
            others, chunks = counted(kind, partial(run, there))
            times[contender].append((time.perf_counter() - began) * 1000)
            requests[contender] = f"{others} + {chunks}"
            if run is not with_sdk and others > (6 if index > 1 else 4):
                sys.exit(f"{contender} took {others} requests on {kind}")
            if index > 1 and sh(f"cd {root}{there}; {CONTENTS}") != sh(f"cd {SOURCE}; {CONTENTS}"):
                sys.exit(f"wrong result from {contender}")
    for contender, (_, *taken) in times.items():
        spread = f"{statistics.median(taken):.0f} ms ({min(taken):.0f} to {max(taken):.0f})"
        print(f"| {kind} | {contender} | {requests[contender]} | {spread} |", flush=True)
        kind = ""


def watch(argv: list[str], peaks: list[float]) -> None:
    """Adds the largest resident size of the host's process, and of any one boxhome in the box, in MB."""
    host, in_box = subprocess.Popen(["time", "-q", "-f", "%M", "-o", "/tmp/peak", *argv]), 0
    while host.poll() is None:
        pids = sh("pgrep -f -- '--(rela[y]|serv[e])' || true").split()
        found = sh(f"for pid in {' '.join(pids)}; do grep -s VmHWM /proc/$pid/status || true; done")
        in_box = max([in_box, *map(int, found.split()[1::3])])
        time.sleep(0.5)
    if host.returncode:
        sys.exit(f"{argv} failed")
    peaks += [size * 1024 / 1e6 for size in (int(Path("/tmp/peak").read_text()), in_box)]


def memory() -> None:
    print(f"\n| {LARGE_BYTES / 1e9:g} GB that do not compress | requests + chunks | host | box |")
    print("| --- | --- | --- | --- |")
    sh(f"head -c {LARGE_BYTES} /dev/urandom > /srv/large")
    sent = sh("cksum < /srv/large")
    # Its uploads are wrapped twice, so it needs the most.
    with stand_in("vercel", 0) as (name, _):
        for title, ends in (("to", ["/srv/large", f"{name}:"]), ("from", [f"{name}:large", "/srv/large"])):
            peaks: list[float] = []
            others, chunks = counted("vercel", partial(watch, ["boxhome", "cp", "-q", *ends], peaks))
            if sh("cksum < /srv/large; rm /srv/large") != sent:
                sys.exit(f"wrong result from cp {title} vercel")
            print(f"| `cp` {title} vercel | {others} + {chunks} | {peaks[0]:.0f} MB | {peaks[1]:.0f} MB |", flush=True)
            if max(peaks) >= 64:
                sys.exit("that is not under 64 MB")


def main() -> None:
    if not Path("/opt/bin/as-agent").exists():
        sys.exit("this runs only inside scripts/box; use scripts/bench")
    if is_wanted("clouds latency"):
        chance = random.Random(1)
        for number in range(FILES):
            path = SOURCE / f"{number // 20}/file-{number}.js"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(chance.randbytes(int(chance.lognormvariate(7.3, 1.3))))
        size = sum(path.stat().st_size for path in SOURCE.rglob("*.js")) / 1e6
        print(f"\n| {FILES:,} files, {size:.1f} MB | contender | requests + chunks | median (range) |")
        print("| --- | --- | --- | --- |")
        for kind in CALLS:
            with stand_in(kind, 0.1) as (name, root):
                compare(kind, name, root)
    if is_wanted("clouds memory"):
        memory()


if __name__ == "__main__":
    main()
