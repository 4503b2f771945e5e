"""Writes the generated half of the Python package."""

import json
import keyword

import bindings
import interface
from bindings import Function
from interface import Argument, Schema

HEADING = "# Generated from boxhome's own flag table and report schema.\n\nfrom __future__ import annotations\n\n"
SCALARS = {"string": "str", "integer": "int", "boolean": "bool", "null": "None"}
KINDS = {"switch": "bool", "text": "str", "path": "StrPath", "count": "int", "id": "str | int", "time": "float | str"}
PROCESS = {
    "cwd": ("StrPath", "The working directory"),
    "environ": ("Mapping[str, str]", "Variables to add to the environment"),
    "input": ("bytes", "Standard input"),
}


def docstring(text: str) -> str:
    return '"""' + text.replace("\\", "\\\\").replace('"', '\\"') + '"""'


def annotation(shape: Schema) -> str:
    def one(shape: Schema) -> str:
        if "$ref" in shape:
            return bindings.type_name(shape)
        return f"list[{annotation(shape['items'])}]" if shape["type"] == "array" else SCALARS[shape["type"]]

    choices = interface.alternatives(shape)
    if all("const" in choice for choice in choices):
        return f"Literal{json.dumps([choice['const'] for choice in choices])}"
    return " | ".join(map(one, choices))


def record(name: str, shape: Schema) -> str:
    def fields(are_required: bool) -> str:
        return "".join(
            f"    {key}: {annotation(field)}\n    {docstring(field.get('description', key))}\n"
            for key, field in shape.get("properties", {}).items()
            if (key in shape.get("required", [])) == are_required
        )

    # Python 3.10 has no NotRequired.
    base = f"class _{name}(TypedDict, total=False):\n{fields(False)}\n\n" if fields(False) else ""
    parent = f"_{name}" if base else "TypedDict"
    return f"{base}class {name}({parent}):\n    {docstring(shape['description'])}\n\n{fields(True)}"


def reports() -> str:
    types = bindings.types()
    records = [record(name, shape) for name, shape in types.items() if shape.get("type") == "object"]
    aliases = [f"{name} = {annotation(shape)}\n" for name, shape in types.items() if shape.get("type") != "object"]
    top = f"{HEADING}from typing import Literal, TypedDict\n\n__all__ = {list(types)}\n"
    return "\n\n".join([top, *records, *aliases])


def identifier(argument: Argument) -> str:
    name = argument.name.replace("-", "_")
    return f"{name}_" if keyword.iskeyword(name) else name


def parameter(argument: Argument) -> str:
    kind = f"Literal{argument.choices}" if argument.choices else KINDS[argument.kind]
    if argument.kind == "switch" and argument.choices:
        kind = f"bool | {kind}"
    if argument.is_repeatable:
        kind = f"Sequence[{kind}]" if argument.is_command else f"{kind} | Sequence[{kind}]"
    default = "" if argument.is_required else " = False" if argument.kind == "switch" else " | None = None"
    return f"{identifier(argument)}: {kind}{default}"


def signature(function: Function, result: str, **instead: str) -> str:
    parameters = [
        *map(parameter, function.required),
        *(["/"] if function.required else []),
        *map(parameter, function.optional),
        "*",
        *(instead.get(flag.name) or parameter(flag) for flag in function.flags),
        *(f"{name}: {kind} | None = None" for name, (kind, _) in PROCESS.items()),
    ]
    lines = "".join(f"    {line},\n" for line in parameters)
    return f"def {'_'.join(function.words)}(\n{lines}) -> {result}:"


def definition(function: Function) -> str:
    result, overloads = function.report or "int", ""
    if function.has_fleets:
        alone = signature(function, result, box="box: str | None = None", selector="selector: None = None")
        result += " | FleetReport"
        overloads = f"@overload\n{alone} ...\n@overload\n{signature(function, result)} ...\n"
    elif function.may_be_fleet:
        result += " | FleetReport"

    operands = function.required + function.optional
    values = {flag.name: identifier(flag) for flag in function.flags}
    if function.has_fleets:
        values["box"] = "_run.some('box', box)"
    flags = "{" + ", ".join(f"{name!r}: {value}" for name, value in values.items()) + "}"
    parts = function.arguments(flags, [identifier(operand) for operand in operands])
    arguments = ", ".join(f"*_run.{how}({what})" if how else repr(what) for how, what in parts)
    call = f"_run.{function.manner}({function.words}, [{arguments}], _run.Process({', '.join(PROCESS)}))"
    if function.manner == "around":
        call += "[0]" if function.report else "[1]"

    helps = {identifier(one): one.help for one in operands + function.flags}
    helps |= {name: text for name, (_, text) in PROCESS.items()}
    listing = "".join(f"        {name}: {text}\n" for name, text in helps.items())
    text = docstring(f"{function.about}.\n\n    Args:\n{listing}    ")
    return f"{overloads}{signature(function, result)}\n    {text}\n    result: {result} = {call}\n    return result\n"


def commands() -> str:
    functions = bindings.functions()
    reports = sorted({function.report for function in functions if function.report} | {"FleetReport"})
    top = (
        f"{HEADING}from collections.abc import Mapping, Sequence\nfrom typing import Literal, overload\n\n"
        f"from . import _run\nfrom ._reports import {', '.join(reports)}\nfrom ._run import StrPath\n\n"
        f"__all__ = {['_'.join(function.words) for function in functions]}\n"
    )
    return "\n\n".join([top, *map(definition, functions)])


if __name__ == "__main__":
    (interface.GENERATED / "python/boxhome/_reports.py").write_text(reports(), encoding="utf-8")
    (interface.GENERATED / "python/boxhome/_commands.py").write_text(commands(), encoding="utf-8")
