#!/usr/bin/python3
"""`boxhome why` beside strace, watching the same calls."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

from harness import FILES, HOME, Contender, compare, duration, empty_home, fill, is_wanted, row, sh, timed

ROUNDS = 5
PACKAGE_FILES = 2_000
REFUSALS = 1_000_000
REPORT = Path("/tmp/why.json")
WHY = ["boxhome", "why", "--report", str(REPORT), "--"]
# Those of src/why/calls.rs, but for fcntl and mmap, which strace cannot pick by their arguments. `why` also passes
# over a stat of an open file, and does not wait for the result of a write to what is no file.
CALLS = """newfstatat statx openat openat2 readlinkat faccessat faccessat2 chdir fchdir execve execveat mkdirat mknodat
    symlinkat linkat renameat renameat2 unlinkat truncate fchmod fchmodat fchmodat2 fchown fchownat utimensat setxattr
    lsetxattr fsetxattr removexattr lremovexattr fremovexattr write writev pwrite64 pwritev pwritev2 sendfile
    copy_file_range splice ftruncate fallocate fsync fdatasync flock bind connect open creat stat lstat readlink access
    mkdir mknod symlink link rename unlink rmdir chmod chown lchown utime futimesat utimes""".split()
# At its quickest: it prints only the calls that fail, and to nowhere.
STRACE = ["strace", "-f", "--seccomp-bpf", "-qq", "-Z", "-o", "/dev/null", "--trace=?" + ",?".join(CALLS)]
# Run last in a traced shell, it gives the peak sizes of boxhome and its tracer.
PEAKS = "grep -h VmHWM /proc/$PPID/status /proc/$(awk '/TracerPid/ { print $2 }' /proc/$$/status)/status"


def was_quiet() -> bool:
    report = json.loads(REPORT.read_text())
    return bool(report["summary"]["traced"]) and not report["findings"]


def megabytes(printed: str) -> str:
    peaks = [int(line.split()[1]) for line in printed.splitlines() if line.startswith("VmHWM")]
    if len(peaks) != 2:
        sys.exit(f"no peak sizes in {printed}")
    return f"{sum(peaks) / 1024:.1f} MB"


def beside_strace(work: str, script: str, is_right: Callable[[str], bool], prepare: str = "") -> None:
    def under(name: str, tracer: list[str], check: Callable[[str], bool] = is_right) -> Contender:
        return Contender(name, ["as-agent", *tracer, "sh", "-ec", script], check, prepare=lambda: sh(prepare))

    ours = under("", WHY, lambda out: is_right(out) and was_quiet())
    compare(work, ours, [under("`strace -f --seccomp-bpf`", STRACE)], under("", []), ROUNDS)


def git_status(name: str) -> None:
    fill(HOME / "repo", FILES)
    os.chdir(HOME / "repo")
    sh("as-agent sh -ec 'git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm all'")
    sh("echo changed > 0/0/file-0.txt; sleep 1; as-agent git status; sync")
    beside_strace(
        name, "git status --short", lambda out: out.startswith(" M 0/0/file-0.txt\n") and out.count(" M ") == 1
    )


def npm_install(name: str) -> None:
    fill(HOME / "package", PACKAGE_FILES)
    (HOME / "package/package.json").write_text('{"name": "dep", "version": "1.0.0"}')
    sh(f"cd {HOME}; tar czf dep.tgz package; as-agent mkdir app")
    os.chdir(HOME / "app")
    install = "npm install --offline --no-audit --no-update-notifier ../dep.tgz"
    afresh = "as-agent sh -c 'rm -rf node_modules package-lock.json; echo {} > package.json'"
    beside_strace(name, install, lambda out: "added 1 package" in out, afresh)


def flood(work: str) -> None:
    program = f"import os\nfor n in range({REFUSALS}):\n try: os.mkdir(f'/srv/{{n}}')\n except OSError: pass"
    peaks = [""]

    def is_right(out: str) -> bool:
        peaks[0] = megabytes(out)
        return [found["refused"]["count"] for found in json.loads(REPORT.read_text())["findings"]] == [REFUSALS]

    seconds = timed(Contender("", ["as-agent", *WHY, "sh", "-ec", f'python3 -c "$0"; {PEAKS}', program], is_right))
    row("memory", work, duration(seconds), peaks[0])


def main() -> None:
    for name, job in (
        (f"`why`, git status of {FILES:,} files", git_status),
        (f"`why`, npm install of {PACKAGE_FILES:,} files", npm_install),
    ):
        if is_wanted(name):
            job(name)
            os.chdir("/srv")
            empty_home()
    if is_wanted(work := f"`why`, {REFUSALS:,} refusals"):
        flood(work)


if __name__ == "__main__":
    main()
