#!/usr/bin/python3
"""`boxhome seed` of a home full of skills and plugins, beside tar through the same pipe and the agent's own check."""

import itertools
import json
import random
from pathlib import Path

from harness import HOME, Contender, compare, is_wanted, sh, weigh_both_sides

FILES = 2_000
ROUNDS = 15
STATE = Path("/root/.claude")
WORDS = "the a of to test file run check change user token review when never build path error report key commit".split()
RETIRED = itertools.count()
CHECK = "env -C / CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 claude plugin list"
PIPE = "sh -c 'shift; exec \"$@\"' client"
OURS = ["boxhome", "seed", "claude", "-q", "--user", "agent", "--rsh", PIPE, "--to", "cmd:here"]
# Extracting as the agent saves tar a chown. Its copy keeps the host's paths, so the plugins do not load.
TAR = f"tar -C /root -c .claude | sh -c 'as-agent tar -C {HOME} -x && as-agent {CHECK}' > /dev/null"


def make_home() -> None:
    """Ten files to a skill, most under 4 kB. Half of the skills are in ten plugins."""
    chance = random.Random(1)
    market = STATE / "plugins/marketplaces/m"
    plugins = [f"p{number}" for number in range(10)]
    for number in range(FILES):
        skill = number // 10
        top = STATE if skill % 2 else STATE / f"plugins/cache/m/{plugins[skill // 2 % 10]}/1"
        path = top / f"skills/s{skill}" / ("SKILL.md" if number % 10 == 0 else f"references/{number}.md")
        path.parent.mkdir(parents=True, exist_ok=True)
        prose = " ".join(chance.choices(WORDS, k=int(chance.lognormvariate(7.3, 1.0)) // 5))
        path.write_text(f"---\nname: s{skill}\ndescription: a skill\n---\n{prose}\n")
    (market / ".claude-plugin").mkdir(parents=True)
    source = {"source": "github", "repo": "example/m"}
    listed = [{"name": name, "source": source} for name in plugins]
    installed = {
        f"{name}@m": [{"scope": "user", "version": "1", "installPath": f"{STATE}/plugins/cache/m/{name}/1"}]
        for name in plugins
    }
    known = {"source": source, "installLocation": str(market), "lastUpdated": "2026-01-01T00:00:00.000Z"}
    documents: dict[Path, object] = {
        market / ".claude-plugin/marketplace.json": {"name": "m", "owner": {"name": "o"}, "plugins": listed},
        STATE / "plugins/known_marketplaces.json": {"m": known},
        STATE / "plugins/installed_plugins.json": {"version": 2, "plugins": installed},
        STATE / "settings.json": {"enabledPlugins": dict.fromkeys(installed, True)},
    }
    for path, document in documents.items():
        path.write_text(json.dumps(document))


def new_home() -> None:
    # The old one is not deleted: ext4 is slow to reuse inodes that it has just freed.
    sh(f"mv {HOME} /home/retired-{next(RETIRED)}; install -d -o agent -g agent {HOME}")


def has_arrived(_: str) -> bool:
    return sh(f"find {HOME}/.claude -name '*.md' -user agent | wc -l") == str(FILES)


def main() -> None:
    work = f"`seed`, {FILES:,} files of skills and plugins"
    if is_wanted(work):
        sh("ln -s /opt/tools/bin/claude /opt/bin/claude")
        make_home()
        peer = Contender("tar, then the agent's check", TAR, has_arrived, prepare=new_home)
        compare(work, Contender("", OURS, has_arrived, prepare=new_home), [peer], None, ROUNDS)
        new_home()
        weigh_both_sides(work, "seed claude --to cmd:here")


if __name__ == "__main__":
    main()
