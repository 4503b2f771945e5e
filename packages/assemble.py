"""Assembles every package but the crate, from a directory of binaries and from target/generated.

    python3 packages/assemble.py BINARIES OUT

BINARIES holds any of boxhome-linux-x86_64, boxhome-linux-aarch64 and boxhome-macos-arm64.
"""

import gzip
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import interface
from interface import GENERATED, TOP


class Platform(NamedTuple):
    name: str
    wheel_tags: list[str]
    image_architecture: str | None


# The Linux binaries are static, so they suit any C library.
PLATFORMS = [
    Platform("linux-x86_64", ["manylinux_2_17_x86_64", "musllinux_1_1_x86_64"], "amd64"),
    Platform("linux-aarch64", ["manylinux_2_17_aarch64", "musllinux_1_1_aarch64"], "arm64"),
    Platform("macos-arm64", ["macosx_13_0_arm64"], None),
]
VERSION: str = interface.table()["version"]
DESCRIPTION: str = interface.table()["description"]

Files = dict[str, Path | bytes]
"""By their names in a package. A path brings its executable bit."""

LICENCES: Files = {"LICENSE": TOP / "LICENSE", "THIRD-PARTY-NOTICES": GENERATED / "THIRD-PARTY-NOTICES"}
README = TOP / "packages/README.md"


def below(directory: Path) -> Files:
    return {str(file.relative_to(directory)): file for file in sorted(directory.rglob("*")) if file.is_file()}


def under(directory: str, files: Files) -> Files:
    return {f"{directory}/{name}": source for name, source in files.items()}


def document(value: object) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def manifest(path: Path, **more: object) -> bytes:
    """The version is written down once, in Cargo.toml."""
    return document(json.loads(path.read_bytes()) | {"version": VERSION, "description": DESCRIPTION} | more)


def read(source: Path | bytes) -> tuple[bytes, int]:
    if isinstance(source, bytes):
        return source, 0o644
    return source.read_bytes(), 0o755 if source.stat().st_mode & 0o100 else 0o644


def tar(files: Files) -> bytes:
    """Root's own, with no times. It has no directories, so extracting it changes none that exists."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, source in files.items():
            member = tarfile.TarInfo(name)
            content, member.mode = read(source)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def tar_gz(files: Files) -> bytes:
    return gzip.compress(tar(files), compresslevel=6, mtime=0)


@contextmanager
def staged(files: Files) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        for name, source in files.items():
            path, (content, mode) = Path(directory, name), read(source)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(mode)
        yield Path(directory)


class Release:
    def __init__(self, binaries: Path, out: Path) -> None:
        self.out = out.absolute()
        self.platforms = [one for one in PLATFORMS if (binaries / f"boxhome-{one.name}").exists()]
        self.binaries: Files = {f"boxhome-{one.name}": binaries / f"boxhome-{one.name}" for one in self.platforms}
        self.helpers = {name: path for name, path in self.binaries.items() if "linux" in name}

    def programs(self, platform: Platform) -> Files:
        """`boxhome`, and beside it what it sends to a box that it cannot run in itself."""
        own = f"boxhome-{platform.name}"
        return {"boxhome": self.binaries[own]} | {name: path for name, path in self.helpers.items() if name != own}

    def archive(self, platform: Platform) -> None:
        name = f"boxhome-{VERSION}-{platform.name}"
        files = under("bin", self.programs(platform)) | under("share", below(GENERATED / "share"))
        manual = under("docs", below(TOP / "docs")) | under("schemas", below(interface.SCHEMAS))
        files |= under("share/doc/boxhome", LICENCES | manual | {page.name: page for page in sorted(TOP.glob("*.md"))})
        (self.out / f"{name}.tar.gz").write_bytes(tar_gz(under(name, files)))

    def wheel(self, platform: Platform) -> None:
        metadata = (
            f"Metadata-Version: 2.4\nName: boxhome\nVersion: {VERSION}\nSummary: {DESCRIPTION}\n"
            f"License-Expression: MIT\n{''.join(f'License-File: {name}{os.linesep}' for name in LICENCES)}"
            "Requires-Python: >=3.10\nClassifier: Typing :: Typed\nDescription-Content-Type: text/markdown\n\n"
        )
        tags = "".join(f"Tag: py3-none-{tag}\n" for tag in platform.wheel_tags)
        information = under("licenses", LICENCES) | {
            "METADATA": metadata.encode() + README.read_bytes(),
            "WHEEL": f"Wheel-Version: 1.0\nGenerator: boxhome\nRoot-Is-Purelib: false\n{tags}".encode(),
            "entry_points.txt": b"[console_scripts]\nboxhome = boxhome.__main__:main\n",
        }
        package = below(GENERATED / "python/boxhome") | below(interface.SCHEMAS) | under("bin", self.programs(platform))
        with staged(under("boxhome", package) | under(f"boxhome-{VERSION}.dist-info", information)) as directory:
            command: list[str | Path] = [sys.executable, "-m", "wheel", "pack", "--dest-dir", self.out, directory]
            subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(TOP / "target/tools/wheel")})

    def npm(self) -> None:
        """One package for every platform: each needs both Linux binaries anyway."""
        files = under("bin", self.binaries) | under("lib", below(GENERATED / "npm/lib")) | below(interface.SCHEMAS)
        files |= LICENCES | {"README.md": README, "package.json": manifest(TOP / "packages/npm/package.json")}
        (self.out / f"boxhome-{VERSION}.tgz").write_bytes(tar_gz(under("package", files)))

    def feature(self) -> None:
        files = below(TOP / "packages/feature") | self.helpers | LICENCES
        files["devcontainer-feature.json"] = manifest(TOP / "packages/feature/devcontainer-feature.json")
        (self.out / "devcontainer-feature-boxhome.tgz").write_bytes(tar_gz(files))

    def image(self, platform: Platform) -> None:
        """An OCI archive, with the manifest.json that Docker's classic image store reads."""
        files: Files = {}

        def blob(kind: str, content: bytes) -> dict[str, object]:
            digest = hashlib.sha256(content).hexdigest()
            files[f"blobs/sha256/{digest}"] = content
            return {
                "mediaType": f"application/vnd.oci.image.{kind}",
                "digest": f"sha256:{digest}",
                "size": len(content),
            }

        name, system = f"localhost/boxhome:{VERSION}", {"os": "linux", "architecture": platform.image_architecture}
        layer = blob("layer.v1.tar", tar(self.programs(platform) | LICENCES))
        settings = {
            "created": "1970-01-01T00:00:00Z",
            "config": {"Entrypoint": ["/boxhome"]},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        }
        config = blob("config.v1+json", document(system | settings))
        layer_file, config_file = files
        image = blob("manifest.v1+json", document({"schemaVersion": 2, "config": config, "layers": [layer]}))
        names = {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}
        files["index.json"] = document(
            {"schemaVersion": 2, "manifests": [image | {"platform": system, "annotations": names}]}
        )
        files["oci-layout"] = document({"imageLayoutVersion": "1.0.0"})
        files["manifest.json"] = document([{"Config": config_file, "RepoTags": [name], "Layers": [layer_file]}])
        (self.out / f"boxhome-{VERSION}-image-{platform.name}.tar").write_bytes(tar(files))

    def assemble(self) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        for loose in (self.binaries | below(interface.SCHEMAS) | LICENCES).values():
            shutil.copy(str(loose), self.out)
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(self.npm), pool.submit(self.feature)]
            jobs += [pool.submit(make, one) for one in self.platforms for make in (self.archive, self.wheel)]
            jobs += [pool.submit(self.image, one) for one in self.platforms if one.image_architecture]
            for job in jobs:
                job.result()
        files = [file for file in sorted(self.out.iterdir()) if file.name != "SHA256SUMS"]
        sums = "".join(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files)
        (self.out / "SHA256SUMS").write_text(sums)


if __name__ == "__main__":
    release = Release(Path(sys.argv[1]), Path(sys.argv[2])) if len(sys.argv) == 3 else sys.exit(__doc__)
    if not release.platforms:
        sys.exit(f"{sys.argv[1]} holds no binary.\n\n{__doc__}")
    release.assemble()
