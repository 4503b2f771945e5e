"""Runs the binary. The functions that call this are generated from its flag table."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ._reports import ErrorCode, Report

StrPath = str | os.PathLike[str]

BINARY = Path(__file__).absolute().parent / "bin" / "boxhome"
"""The binary of this package."""


class BoxhomeError(Exception):
    """A command could not do its work. What it finds is no error: that is in the report, with `ok` false."""

    def __init__(self, code: ErrorCode, message: str, retryable: bool = False, report: Report | None = None) -> None:
        super().__init__(code, message, retryable, report)
        self.code = code
        self.message = message
        self.retryable = retryable
        """Whether the same call may succeed if it is simply made again."""
        self.report = report
        """What was done before the failure, if boxhome got as far as a report."""

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Process(NamedTuple):
    cwd: StrPath | None
    environ: Mapping[str, str] | None
    input: bytes | None


def words(value: object) -> list[str]:
    if value is None:
        return []
    if isinstance(value, str | bytes | os.PathLike):
        return [os.fsdecode(value)]
    return [word for item in value for word in words(item)] if isinstance(value, Iterable) else [str(value)]


def flags(options: Mapping[str, object]) -> list[str]:
    """Each value is joined to its flag, so that it may start with a dash."""
    switches = [f"--{name}" for name, value in options.items() if value is True]
    valued = {name: value for name, value in options.items() if not isinstance(value, bool)}
    return switches + [f"--{name}={word}" for name, value in valued.items() for word in words(value)]


def some(name: str, value: object) -> list[str]:
    """For a list whose absence widens the request, so that `fix(box=[])` does not repair this machine."""
    found = words(value)
    if value is not None and not found:
        raise BoxhomeError("usage", f"`{name}` is empty; name at least one, or leave it out")
    return found


def paths(value: object) -> list[str]:
    """For a command that reads `--` as the start of another."""
    return [f"./{path}" if path.startswith("-") else path for path in some("paths", value)]


def user(value: object) -> list[str]:
    """For `exec`, which like gosu knows no `--`."""
    if str(value).startswith("-"):
        raise BoxhomeError("usage", f"{value!r} is no user; give NAME|UID[:GROUP]")
    return words(value)


def report(command: list[str], arguments: list[str], process: Process) -> Any:
    ran = _start([*command, "--json", *arguments], process, is_captured=True)
    return _parse(ran.stdout, ran)


def around(command: list[str], arguments: list[str], process: Process) -> tuple[Any, int]:
    """The report and the exit status of one that runs a program, which keeps the standard streams."""
    with tempfile.TemporaryDirectory(prefix="boxhome-") as directory:
        file = Path(directory, "report.json")
        ran = _start([*command, "--quiet", f"--report={file}", *arguments], process, is_captured=False)
        return _parse(file.read_bytes() if file.exists() else b"", ran), _status(ran)


def status(command: list[str], arguments: list[str], process: Process) -> int:
    return _status(_start([*command, *arguments], process, is_captured=False))


def _start(arguments: list[str], process: Process, is_captured: bool) -> "subprocess.CompletedProcess[bytes]":
    return subprocess.run(
        [BINARY, *arguments],
        cwd=process.cwd,
        env=None if process.environ is None else {**os.environ, **process.environ},
        input=(process.input or b"") if is_captured else process.input,
        capture_output=is_captured,
    )


def _status(ran: "subprocess.CompletedProcess[bytes]") -> int:
    return ran.returncode if ran.returncode >= 0 else 128 - ran.returncode


def _parse(document: bytes, ran: "subprocess.CompletedProcess[bytes]") -> Any:
    try:
        found = json.loads(document)
    except ValueError:
        said = (ran.stderr or b"").decode(errors="replace")
        raise BoxhomeError("io", f"boxhome ended with status {_status(ran)} and no report. {said}".strip()) from None
    if error := found["error"]:
        raise BoxhomeError(error["code"], error["message"], error["retryable"], found)
    return found
