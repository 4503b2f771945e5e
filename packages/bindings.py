"""The functions and types that the Python and TypeScript packages both offer."""

from dataclasses import dataclass, replace

import interface
from interface import Argument, Command, Schema

# The binding sets these itself.
OUTPUT_FLAGS = {"format", "json", "report", "quiet"}
# This takes over the caller's terminal. The report has the command line for it.
TERMINAL_FLAGS = {"attach"}
# Both languages have an Error of their own.
RENAMED = {"Error": "ReportError"}


@dataclass
class Function:
    words: list[str]
    about: str
    required: list[Argument]
    """The operands that must be given."""
    optional: list[Argument]
    """The other operands."""
    flags: list[Argument]
    manner: str
    """The function of the runtime that runs it: `report`, `around` or `status`."""
    report: str | None
    """The type that it returns. None is an exit status."""
    has_fleets: bool
    """Whether `box` and `selector` can name several boxes."""
    may_be_fleet: bool
    """Whether the report can be that of several boxes."""

    def arguments(self, flags: str, operands: list[str]) -> list[tuple[str, str]]:
        """The rest of the command line: each part is a function of the runtime and its argument, or a bare word."""
        if self.manner == "status":
            return [("user", operands[0]), ("words", operands[1])]
        if self.has_fleets:
            return [("flags", flags), ("paths", operands[0])]
        return [("flags", flags), ("", "--"), *(("words", operand) for operand in operands)]


def report_type(summary: str) -> str:
    return summary.removesuffix("Summary" if summary.endswith("Summary") else "Status") + "Report"


def function(command: Command) -> Function:
    # `doctor -- COMMAND` is left out: a caller has `if`.
    operands = [operand for operand in command.operands if operand.is_required or not operand.is_command]
    # Standard output is taken by the report.
    flags = [replace(flag, is_required=True) if flag.default == "-" else flag for flag in command.flags]
    runs_a_program = any(operand.is_command for operand in operands)
    # The report of `why` holds its program's status. That of `init` is written before the program starts.
    summary = command.summary if not runs_a_program or command.summary == "WhySummary" else None
    return Function(
        words=command.words,
        about=command.about,
        required=[operand for operand in operands if operand.is_required],
        optional=[operand for operand in operands if not operand.is_required],
        flags=[flag for flag in flags if flag.name not in OUTPUT_FLAGS | TERMINAL_FLAGS],
        manner="status" if command.summary is None else "around" if runs_a_program else "report",
        report=summary and report_type(summary),
        has_fleets=any(flag.name == "selector" for flag in flags),
        may_be_fleet=command.has_fleets,
    )


def functions() -> list[Function]:
    return [function(command) for command in interface.commands()]


def type_name(shape: Schema) -> str:
    name = interface.referred(shape)
    return RENAMED.get(name, name)


def types() -> dict[str, Schema]:
    """Those of the schema, and a report for each kind of summary."""
    found = {RENAMED.get(name, name): shape for name, shape in interface.report_types().items()}
    report = found["Report"]
    for summary in map(type_name, found["Summary"]["anyOf"]):
        if summary != "NoSummary":
            fields = report["properties"] | {"summary": {"$ref": summary}}
            found[report_type(summary)] = report | {"properties": fields}
    return found
