"""What src/generate/ writes about boxhome, as the generators, the packager and the promises read it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TOP = Path(__file__).resolve().parent.parent
GENERATED = TOP / "target/generated"
SCHEMAS = GENERATED / "share/boxhome"

Schema = dict[str, Any]


@dataclass
class Argument:
    name: str
    short: str | None
    aliases: list[str]
    help: str
    kind: str
    choices: list[str]
    default: str | None
    is_required: bool
    is_repeatable: bool
    is_command: bool


@dataclass
class Command:
    words: list[str]
    about: str
    operands: list[Argument]
    flags: list[Argument]
    summary: str | None
    has_fleets: bool


def table() -> Any:
    return json.loads((GENERATED / "commands.json").read_bytes())


def commands() -> list[Command]:
    return [
        Command(**command | {key: [Argument(**one) for one in command[key]] for key in ("operands", "flags")})
        for command in table()["commands"]
    ]


def schema(name: str) -> Schema:
    found: Schema = json.loads((SCHEMAS / f"{name}.schema.json").read_bytes())
    return found


def report_types() -> dict[str, Schema]:
    report = schema("report")
    return {"Report": report, **report["$defs"]}


def alternatives(shape: Schema) -> list[Schema]:
    """What a value can be. Each is a `$ref`, a `const` or one `type`."""
    if "$ref" in shape or "const" in shape:
        return [shape]
    if "enum" in shape:
        return [{"const": value} for value in shape["enum"]]
    if inner := shape.get("anyOf") or shape.get("oneOf"):
        return [one for each in inner for one in alternatives(each)]
    kinds = shape["type"] if isinstance(shape["type"], list) else [shape["type"]]
    return [shape | {"type": kind} for kind in kinds]


def referred(shape: Schema) -> str:
    return "Report" if shape["$ref"] == "#" else str(shape["$ref"]).rpartition("/")[2]
