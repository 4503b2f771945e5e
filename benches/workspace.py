#!/usr/bin/python3
"""`boxhome push` and `pull` beside rsync, with a real container."""

import json
import os

from copies import FILES, LOOK_AT_BOTH, SOURCE, make_image, make_source, renew
from harness import Contender, compare, is_wanted, sh, weigh_both_sides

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


def contender(way: str, name: str) -> Contender:
    box, directory = ("ours", f"{SOURCE}") if name == OURS else ("theirs", f"{SOURCE}-rsync")
    here, there = f"cd {directory}; sh -c", f"docker exec -w /workspace {box} sh -c"

    def has_arrived(_: str) -> bool:
        return sh(f"{here} 'cksum {FILE}'") == sh(f"{there} 'cksum {FILE}'")

    change = f"{here if way == 'push' else there} 'echo more >> {FILE}'"
    return Contender(name, LINES[way, name], has_arrived, prepare=lambda: sh(change))


def memory() -> None:
    os.chdir(SOURCE)
    weigh_both_sides(f"`push`, {FILES:,} new files", "push . cmd:x:ws")
    sh(f"echo more >> /home/agent/ws/{FILE}")
    weigh_both_sides("`pull`, one changed", "pull cmd:x:ws .")
    sh(f"diff -rq -x .git {SOURCE} /home/agent/ws")
    sh("mkdir /home/agent/many; cd /home/agent/many; mkdir $(seq 2000)")
    sh(
        "cd /home/agent/many; for n in *; do (cd $n; seq 100 | split -l 1 - file-); done; git init -q; chown -R agent: ."
    )
    sh("git init -q /srv/many")
    weigh_both_sides("`pull`, 200,000 new files", "pull cmd:x:many /srv/many")
    sh("diff -rq -x .git /srv/many /home/agent/many; echo more >> /home/agent/many/1/file-aa")
    weigh_both_sides("`pull`, one of 200,000 changed", "pull cmd:x:many /srv/many")
    name = f".codex/sessions/2026/01/02/rollout-2026-01-02T03-04-05-{ID}.jsonl"
    first, record = json.dumps({"payload": {"id": ID, "cwd": f"{SOURCE}"}}), json.dumps({"text": "x" * 1000})
    sh(f"cd; mkdir -p $(dirname {name}); {{ echo '{first}'; yes '{record}' | head -n 1000000; }} > {name}")
    weigh_both_sides("`teleport --to`, a transcript of 1 GB", "teleport codex --to cmd:x:ws")
    sh(f"echo '{record}' >> /home/agent/{name}")
    weigh_both_sides("`teleport --from`, the same, extended", "teleport codex --from cmd:x:ws")
    sh(f"cmp /root/{name} /home/agent/{name}")


def main() -> None:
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
        for name, box in ((OURS, "ours"), (RSYNC, "theirs")):
            renew(box)
            sh(LINES["push", name])
        for way in ways:
            work = f"`{way}`, one of {FILES:,} changed"
            compare(work, contender(way, OURS), [contender(way, RSYNC)], LOOK_AT_BOTH, ROUNDS)
        sh("docker ps -q | xargs docker rm -f")
    if is_wanted("workspace memory"):
        memory()


if __name__ == "__main__":
    main()
