#!/usr/bin/python3
"""`boxhome push` and `pull` beside rsync, with a real container. Run it through scripts/bench.

The contenders take turns, and each result is checked before it counts.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from copies import FILES, SOURCE, compare, make_image, make_source, start
from peers import is_wanted, sh

ROUNDS = 11
OURS = "boxhome"
RSYNC = "`rsync -a`, without `.git`"
FILE = "25/0/file-15000.js"
COPY = "rsync -a --blocking-io --exclude .git -e 'docker exec -i'"
LINES = {
    ("push", OURS): f"boxhome push -q {SOURCE} docker:ours:/workspace",
    ("pull", OURS): f"boxhome pull -q docker:ours:/workspace {SOURCE}",
    ("push", RSYNC): f"{COPY} {SOURCE}-rsync/ theirs:/workspace",
    ("pull", RSYNC): f"{COPY} theirs:/workspace/ {SOURCE}-rsync",
}
ID = "01a2b136-147c-7222-b7d6-fbe8daaf3991"


def timed(way: str, contender: str) -> float:
    name, folder = ("ours", f"{SOURCE}") if contender == OURS else ("theirs", f"{SOURCE}-rsync")
    here, there = f"cd {folder}; sh -c", f"docker exec -w /workspace {name} sh -c"
    sh(f"{here if way == 'push' else there} 'echo more >> {FILE}'")
    began = time.perf_counter()
    sh(LINES[way, contender])
    milliseconds = (time.perf_counter() - began) * 1000
    if sh(f"{here} 'cksum {FILE}'") != sh(f"{there} 'cksum {FILE}'"):
        sys.exit(f"wrong result from {contender}")
    return milliseconds


def peaks(title: str, words: str) -> None:
    """The largest resident size of boxhome on each side. The box's figure takes in the git that it runs."""
    client = "sh -c 'shift; exec time -q -f %M -o /tmp/box \"$@\"' client"
    host, peak = subprocess.Popen(["boxhome", *words.split(), "-q", "-u", "agent", "--rsh", client], cwd=SOURCE), 0
    # The host's figure would take in its children's, so it is read while it runs.
    while host.poll() is None:
        lines = Path(f"/proc/{host.pid}/status").read_text().splitlines()
        peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))])
        time.sleep(0.002)
    if host.returncode:
        sys.exit(f"`{words}` failed")
    print(f"| {title} | {peak / 1024:.1f} MB | {int(Path('/tmp/box').read_text()) / 1024:.1f} MB |", flush=True)


def memory() -> None:
    print("\n| Peak memory | host | box |\n| --- | --- | --- |")
    peaks(f"`push`, {FILES:,} new files", "push . cmd:x:ws")
    sh(f"echo more >> /home/agent/ws/{FILE}")
    peaks("`pull`, one changed", "pull cmd:x:ws .")
    sh(f"diff -rq -x .git {SOURCE} /home/agent/ws")
    name = f".codex/sessions/2026/01/02/rollout-2026-01-02T03-04-05-{ID}.jsonl"
    first, record = json.dumps({"payload": {"id": ID, "cwd": f"{SOURCE}"}}), json.dumps({"text": "x" * 1000})
    sh(f"cd; mkdir -p $(dirname {name}); {{ echo '{first}'; yes '{record}' | head -n 1000000; }} > {name}")
    peaks("`teleport --to`, a transcript of 1 GB", "teleport codex --to cmd:x:ws")
    sh(f"echo '{record}' >> /home/agent/{name}")
    peaks("`teleport --from`, the same, extended", "teleport codex --from cmd:x:ws")
    sh(f"cmp /root/{name} /home/agent/{name}")


def main() -> None:
    if not Path("/opt/bin/as-agent").exists():
        sys.exit("this runs only inside scripts/box; use scripts/bench")
    ways = [way for way in ("push", "pull") if is_wanted(f"{way}, one changed")]
    if not ways and not is_wanted("workspace memory"):
        return
    make_source()
    sh(f"""cd {SOURCE}; printf '%s\\n' node_modules/ '*.log' /dist .env > .gitignore; cp -a . {SOURCE}-rsync
        git init -q; git -c core.compression=0 -c core.bigFileThreshold=1 add .
        git -c user.name=b -c user.email=b@example.invalid -c gc.auto=0 commit -qm all""")
    if ways:
        make_image()
        # The box has git too, so it reads its repository as a real one would.
        sh("""cp /usr/bin/git root/usr/local/bin; ldd /usr/bin/git | grep -o '/lib[^ ]*' | xargs cp --parents -L -t root
            tar -C root -c . | docker import - image""")
        for contender, name in ((OURS, "ours"), (RSYNC, "theirs")):
            start(name)
            sh(LINES["push", contender])
        sh("sync")
        print(f"\n| {FILES:,} files, with Docker | contender | median (range) | boxhome is times as fast |")
        print("| --- | --- | --- | --- |")
        for way in ways:

            def run(contender: str, _: str, way: str = way) -> float:
                return timed(way, contender)

            compare(f"{way}, one changed", [OURS, RSYNC], run, ROUNDS)
        sh("docker ps -q | xargs docker rm -f")
    if is_wanted("workspace memory"):
        memory()


if __name__ == "__main__":
    main()
