#!/usr/bin/python3
"""`boxhome audit` beside dockle, and its memory."""

import hashlib
import json
import os
import tarfile
from pathlib import Path

from harness import Contender, compare, is_wanted, sh, weigh

AUDIT = ["boxhome", "audit", "--json"]
ENTRIES = 500_000
ROUNDS = 9


def audit(image: str) -> Contender:
    def is_right(out: str) -> bool:
        return [found["blocker"] for found in json.loads(out)["findings"]] == ["/home/agent/.npm"]

    return Contender("", [*AUDIT, image], is_right, status=1)


def save(name: str, layers: list[str]) -> None:
    """Writes a Docker archive from layers that lie in /srv, plain or with gzip."""
    sums = [sh(f"gzip -dcf {layer} | sha256sum").split()[0] for layer in layers]
    config = json.dumps(
        {
            "os": "linux",
            "architecture": "amd64",
            "config": {"User": "agent", "Env": ["PATH=/usr/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in sums]},
            "history": [{"created_by": f"ADD {layer} /"} for layer in layers],
        }
    )
    config_name = hashlib.sha256(config.encode()).hexdigest() + ".json"
    Path(config_name).write_text(config)
    Path("manifest.json").write_text(json.dumps([{"Config": config_name, "RepoTags": ["a:1"], "Layers": layers}]))
    sh(f"tar -chf {name} {' '.join(layers)} {config_name} manifest.json")


def agents_layer() -> None:
    """An account whose npm cache is root's, which each run must find."""
    sh("""mkdir -p top/etc top/home/agent/.npm top/tmp; chmod 1777 top/tmp; chown 1000:1000 top/home/agent
        printf '%s\\n' root:x:0:0::/root:/bin/sh agent:x:1000:1000::/home/agent:/bin/sh > top/etc/passwd
        tar -C top -cf agent.tar etc home tmp""")


def many_entries(name: str, entries: int) -> None:
    """Empty files in the agent's home, where all are looked at."""
    with open(name, "wb") as layer:

        def put(path: str, kind: bytes) -> None:
            entry = tarfile.TarInfo(f"home/agent/{path}")
            entry.type, entry.uid, entry.mode = kind, 1000, 0o755
            layer.write(entry.tobuf(tarfile.USTAR_FORMAT))

        put("", tarfile.DIRTYPE)
        put("node_modules", tarfile.DIRTYPE)
        for number in range(entries):
            directory = f"node_modules/package-{number // 100}"
            if number % 100:
                put(f"{directory}/generated-module-{number}.js", tarfile.REGTYPE)
            else:
                put(directory, tarfile.DIRTYPE)
        layer.write(bytes(1024))


def bare(layer: str) -> Contender:
    digest = sh(f"gzip -dcf {layer} | sha256sum").split()[0]
    return Contender("", ["bare", "digest", layer], lambda out: out.strip() == digest)


def at_scale(work: str, layer: str) -> None:
    save("large.tar", ["agent.tar", layer])
    weigh(f"`audit`, {work}", audit("large.tar"))
    sh(f"rm large.tar {layer}")


def main() -> None:
    agents_layer()
    sh("ln -s /opt/tools/debian/root.tar debian.tar; ln -s /opt/tools/debian-node/root.tar node.tar")
    dockle = ["/opt/tools/bin/dockle", "--format", "json", "--input", "image.tar"]
    peer = Contender("dockle", dockle, lambda out: "summary" in json.loads(out))
    for work, layer in (
        ("`audit`, Debian", "debian.tar"),
        ("`audit`, Debian with gzip", "debian.tar.gz"),
        ("`audit`, Debian with Node and Python", "node.tar"),
    ):
        if is_wanted(work):
            sh(f"test -e {layer} || gzip -1 < debian.tar > {layer}")
            save("image.tar", [layer, "agent.tar"])
            os.sync()
            compare(work, audit("image.tar"), [peer], bare(layer), ROUNDS)
    if is_wanted("audit memory"):
        for entries in (ENTRIES // 10, ENTRIES):
            many_entries("many.tar", entries)
            at_scale(f"{entries:,} entries", "many.tar")
        sh("truncate -s 512M zeros; tar -c zeros | gzip -1 > zeros.tar.gz")
        at_scale("one file of 512 MiB", "zeros.tar.gz")


if __name__ == "__main__":
    main()
