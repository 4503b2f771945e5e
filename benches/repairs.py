#!/usr/bin/python3
"""`boxhome fix` beside `chown -R`, and `boxhome doctor` beside `find`."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from harness import AGENT, FILES, HOME, Contender, compare, empty_home, fill, is_wanted, sh, weigh

ROUNDS = 15
FIX = ["boxhome", "fix", "--user", "agent", "--json"]
DOCTOR = ["boxhome", "doctor", "--user", "agent", "--json"]
CHOWN = ["chown", "-R", "agent:agent", str(HOME)]
FIND = ["find", str(HOME), "!", "-uid", str(AGENT)]


def nothing_is_wrong(_: str) -> bool:
    return sh(" ".join(FIND)) == ""


def changed(count: int) -> Callable[[str], bool]:
    return lambda out: json.loads(out)["summary"]["changed"] == count and nothing_is_wrong(out)


def beside_chown(
    work: str, is_right: Callable[[str], bool], bare: str, spoil: Callable[[], object], rounds: int = ROUNDS
) -> None:
    if is_wanted(work):
        chown = Contender("`chown -R`", CHOWN, nothing_is_wrong, prepare=spoil)
        loop = Contender("", ["bare", bare, str(HOME), str(AGENT)], nothing_is_wrong, prepare=spoil)
        compare(work, Contender("", FIX, is_right, prepare=spoil), [chown], loop, rounds)


def on_disk() -> None:
    one, every, doctor = (f"{work}, {FILES:,} files" for work in ("`fix`, one wrong", "`fix`, all wrong", "`doctor`"))
    if not any(map(is_wanted, (one, every, doctor))):
        return
    fill(HOME / ".codex/cache", FILES)
    sh(f"chown agent:agent {HOME}/.codex")
    stray = HOME / f".codex/cache/15/20/file-{FILES // 2}.txt"

    def spoil_one() -> None:
        os.chown(stray, 0, 0)

    def names_it(out: str) -> bool:
        return out.strip().endswith(stray.name)

    beside_chown(one, changed(1), "mend", spoil_one)
    beside_chown(every, changed(int(sh(f"find {HOME} | wc -l"))), "take", lambda: sh(f"chown -R root:root {HOME}"))
    if is_wanted(doctor):
        spoil_one()
        ours = Contender("", DOCTOR, lambda out: f'"blocker": "{stray}"' in out, status=1)
        bare = Contender("", ["bare", "look", str(HOME), str(AGENT)], names_it)
        compare(doctor, ours, [Contender("`find ! -uid`", FIND, names_it)], bare, ROUNDS)
    empty_home()


def on_overlay(work: str) -> None:
    layers = Path("/srv/layers")
    fill(layers / "lower/home/.codex/cache", FILES)
    sh(f"chown -R agent:agent {layers}/lower/home; mkdir {layers}/root")

    def start_afresh() -> None:
        # The home lies inside the overlay, as it does in a container's root.
        sh(f"""cd {layers}; if mountpoint -q root; then umount {HOME} root; fi
            rm -rf upper work; mkdir upper work
            mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work root
            mount --bind root/home {HOME}""")

    beside_chown(work, lambda out: changed(0)(out) and not os.listdir(layers / "upper"), "mend", start_afresh, 3)
    sh(f"umount {HOME} {layers}/root; rm -rf {layers}")


def at_scale() -> None:
    for shape, per_directory in (("", 100), (" in one directory", 10 * FILES)):
        size = f"{10 * FILES:,} files{shape}"
        fill(HOME / ".codex", 10 * FILES, per_directory)
        weigh(f"`doctor`, {size}", Contender("", DOCTOR, nothing_is_wrong, prepare=os.sync))
        count = int(sh(f"chown -R root {HOME}; find {HOME} | wc -l"))
        weigh(f"`fix`, all wrong, {size}", Contender("", FIX, changed(count), prepare=os.sync))
        empty_home()


def main() -> None:
    on_disk()
    if is_wanted(work := f"`fix`, none wrong, {FILES:,} files on overlayfs"):
        on_overlay(work)
    if is_wanted("repair memory"):
        at_scale()


if __name__ == "__main__":
    main()
