"""What the benchmarks share. They re-own /home/agent, so they run only through scripts/bench.

The contenders of a comparison take turns, so that the machine's drift falls on all alike. Each
run starts from the same state with a warm cache, and its result is checked before it counts.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

HOME = Path("/home/agent")
AGENT = 1002
FILES = 100_000

if not Path("/opt/bin/as-agent").exists():
    sys.exit("this runs only inside scripts/box; use scripts/bench")


@dataclass
class Contender:
    name: str
    # A string is a shell line.
    command: list[str] | str
    # Given what it printed.
    is_right: Callable[[str], bool]
    status: int = 0
    # Before each run, and not timed.
    prepare: Callable[[], object] | None = None
    # What it reads on standard input.
    stdin: str | None = None


def sh(script: str) -> str:
    done = subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout.strip()


def is_wanted(name: str) -> bool:
    """Whether a name has one of the words on the command line, if there are any."""
    words = name.replace(",", "").replace("`", "").split()
    return len(sys.argv) == 1 or any(word in words for word in sys.argv[1:])


def fill(top: Path, files: int, per_directory: int = 100) -> None:
    """Makes small files that are the agent's, in directories two levels deep."""
    for number in range(files):
        directory = number // per_directory
        path = f"{top}/{directory // 32}/{directory % 32}"
        if number % per_directory == 0:
            os.makedirs(path)
        with open(f"{path}/file-{number}.txt", "wb") as file:
            file.write(b"x" if files <= FILES else b"")
    sh(f"chown -R agent:agent {top}")


def empty_home() -> None:
    sh(f"find {HOME} -mindepth 1 -delete")


def timed(contender: Contender, prefix: Sequence[str] = ()) -> float:
    """In seconds."""
    if contender.prepare:
        contender.prepare()
        os.sync()
    command = contender.command
    argv = [*prefix, *(["sh", "-ec", command] if isinstance(command, str) else command)]
    start = time.perf_counter()
    done = subprocess.run(argv, input=contender.stdin, stdout=subprocess.PIPE, text=True, check=False)
    seconds = time.perf_counter() - start
    if done.returncode != contender.status or not contender.is_right(done.stdout):
        sys.exit(f"wrong result from {command}: exit {done.returncode}\n{done.stdout[:2000]}")
    return seconds


def duration(seconds: float) -> str:
    if seconds >= 10:
        return f"{seconds:.0f} s"
    return f"{seconds * 1000:.{2 if seconds < 0.01 else 0}f} ms"


def compare(work: str, ours: Contender, peers: list[Contender], bare: Contender | None, rounds: int) -> None:
    """Prints a row of the speed table for each peer. `bare` does the same work with nothing around it."""
    contenders = [ours, *peers, *([bare] if bare else [])]
    times: list[list[float]] = [[] for _ in contenders]
    for turn in range(rounds):
        for place in range(turn, turn + len(contenders)):
            times[place % len(contenders)].append(timed(contenders[place % len(contenders)]))
    spreads = [statistics.quantiles(each, n=4, method="inclusive") for each in times]
    cells = [f"{duration(median)} ± {(high - low) / 2 / median:.0%}" for low, median, high in spreads]
    for peer, cell, (_, median, _) in zip(peers, cells[1:], spreads[1:]):
        limit = f"{median / spreads[-1][1]:.2f}" if bare else ""
        row("speed", work, cells[0], peer.name, cell, f"{median / spreads[0][1]:.2f}", limit)


def weigh(work: str, contender: Contender) -> None:
    """Prints a row of the memory table: the time of one run, and the largest resident size of any of its processes."""
    seconds = timed(contender, ["time", "-q", "-f", "%M", "-o", "/tmp/peak"])
    row("memory", work, duration(seconds), f"{int(Path('/tmp/peak').read_text()) / 1024:.1f} MB")


def weigh_both_sides(work: str, words: str) -> None:
    """The same for a boxhome with these arguments, whose `cmd:` box is this one. The box's figure takes in its git."""
    client = "sh -c 'shift; exec time -q -f %M -o /tmp/box \"$@\"' client"
    os.sync()
    began, peak = time.perf_counter(), 0
    host = subprocess.Popen(["boxhome", *words.split(), "-q", "--user", "agent", "--rsh", client])
    # The host's figure would take in its children's, so it is read while it runs.
    while host.poll() is None:
        lines = Path(f"/proc/{host.pid}/status").read_text().splitlines()
        peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))])
        time.sleep(0.005)
    seconds = time.perf_counter() - began
    if host.returncode:
        sys.exit(f"`boxhome {words}` failed")
    sides = f"host {peak / 1024:.1f} MB, box {int(Path('/tmp/box').read_text()) / 1024:.1f} MB"
    row("memory", work, duration(seconds), sides)


def row(table: str, *cells: str) -> None:
    """scripts/bench gathers the rows by their table."""
    print(table, "|", " | ".join(cells), "|", flush=True)
