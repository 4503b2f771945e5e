#!/usr/bin/python3
"""`boxhome audit` beside dockle, and its memory. It fills /srv, so run it through scripts/bench."""

import hashlib
import json
import mmap
import os
import statistics
import sys
import tarfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from peers import Contender, compare, is_wanted, peak_megabytes, sh, timed

AUDIT = ["boxhome", "audit", "--json"]
ENTRIES = 500_000
ROUNDS = 5


def audit(image: str) -> Contender:
    def is_right(out: str) -> bool:
        return [found["blocker"] for found in json.loads(out)["findings"]] == ["/home/agent/.npm"]

    return Contender([*AUDIT, image], is_right, status=1)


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
            folder = f"node_modules/package-{number // 100}"
            if number % 100:
                put(f"{folder}/generated-module-{number}.js", tarfile.REGTYPE)
            else:
                put(folder, tarfile.DIRTYPE)
        layer.write(bytes(1024))


def bare_limit(layer: str) -> str:
    """One thread hashes the tar, which SHA-256 cannot split. With gzip, the other inflates the blob."""

    def hash_tar() -> None:
        with open(layer.removesuffix(".gz"), "rb") as tar, mmap.mmap(tar.fileno(), 0, prot=mmap.PROT_READ) as data:
            hashlib.sha256(data)

    def inflate() -> None:
        inflater = zlib.decompressobj(wbits=31)
        with open(layer, "rb") as blob:
            while piece := blob.read(1 << 16):
                inflater.decompress(piece)
        if not inflater.eof:
            sys.exit(f"{layer} is cut short")

    times = []
    with ThreadPoolExecutor(2) as pool:
        for _ in range(ROUNDS):
            start = time.perf_counter()
            for job in [pool.submit(work) for work in ([hash_tar, inflate] if layer.endswith(".gz") else [hash_tar])]:
                job.result()
            times.append((time.perf_counter() - start) * 1000)
    return f"{statistics.median(times):.0f} ms ({min(times):.0f} to {max(times):.0f})"


def memory(name: str, layer: str) -> None:
    save("large.tar", ["agent.tar", layer])
    sh("zstd -qf -1 large.tar")
    cells = []
    for image in ("large.tar", "large.tar.zst"):
        seconds = timed(audit(image))
        cells.append(f"{peak_megabytes([*AUDIT, image]):.0f} MB, {seconds:.2f} s")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    sh(f"rm large.tar large.tar.zst {layer}")


def main() -> None:
    if not Path("/opt/bin/as-agent").exists():
        sys.exit("this runs only inside scripts/box; use scripts/bench")
    agents_layer()
    print(f"{len(os.sched_getaffinity(0))} cores, Linux {os.uname().release}\n")
    print("| Image | `boxhome audit`, median (range) | peer | times as fast |")
    print("| --- | --- | --- | --- |")
    sh("ln -s /opt/tools/debian/root.tar debian.tar; ln -s /opt/tools/debian-node/root.tar node.tar")
    os.environ["PATH"] += ":/opt/tools/bin"
    peer = Contender(["dockle", "--format", "json", "--input", "image.tar"], lambda out: "summary" in json.loads(out))
    limits = []
    for name, layer in (
        ("audit, Debian", "debian.tar"),
        ("audit, Debian with gzip", "debian.tar.gz"),
        ("audit, Debian with Node and Python", "node.tar"),
    ):
        if is_wanted(name):
            sh(f"test -e {layer} || gzip -1 < debian.tar > {layer}")
            save("image.tar", [layer, "agent.tar"])
            compare(name, audit("image.tar"), peer, lambda: None, ROUNDS)
            limits.append(f"| {name} | {Path(layer).stat().st_size / 1e6:.0f} MB | {bare_limit(layer)} |")
    if limits:
        print("\n| Bare limit | layer | OpenSSL's SHA-256 beside zlib's inflate, on two threads |")
        print("| --- | --- | --- |", *limits, sep="\n")
    if is_wanted("audit memory"):
        print("\n| Peak memory and time | an archive | a stream, with zstd |")
        print("| --- | --- | --- |")
        for entries in (ENTRIES // 10, ENTRIES):
            many_entries("many.tar", entries)
            memory(f"{entries:,} entries", "many.tar")
        sh("truncate -s 512M zeros; tar -c zeros | gzip -1 > zeros.tar.gz")
        memory("one file of 512 MiB", "zeros.tar.gz")


if __name__ == "__main__":
    main()
