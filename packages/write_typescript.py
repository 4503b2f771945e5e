"""Writes the generated half of the npm package."""

import json

import bindings
import interface
from bindings import Function
from interface import Argument, Schema

HEADING = "// Generated from boxhome's own flag table and report schema.\n"
SCALARS = {"string": "string", "integer": "number", "boolean": "boolean", "null": "null"}
KINDS = {"switch": "boolean", "count": "number", "id": "string | number", "time": "number | string"}
PROCESS = "cwd, environ, input, signal"


def comment(text: str) -> str:
    return "/** " + text.replace("*/", "*\\/") + " */"


def annotation(shape: Schema) -> str:
    def one(shape: Schema) -> str:
        if "$ref" in shape:
            return bindings.type_name(shape)
        if "const" in shape:
            return json.dumps(shape["const"])
        return f"Array<{annotation(shape['items'])}>" if shape["type"] == "array" else SCALARS[shape["type"]]

    return " | ".join(map(one, interface.alternatives(shape)))


def declaration(name: str, shape: Schema) -> str:
    if shape.get("type") != "object":
        return f"export type {name} = {annotation(shape)};\n"
    if not shape.get("properties"):
        return f"export type {name} = Record<string, never>;\n"
    fields = "".join(
        f"  {comment(field.get('description', key))}\n"
        f"  {key}{'' if key in shape['required'] else '?'}: {annotation(field)};\n"
        for key, field in shape["properties"].items()
    )
    return f"export interface {name} {{\n{fields}}}\n"


def reports() -> str:
    types = bindings.types().items()
    return "\n".join([HEADING, *(f"{comment(one['description'])}\n{declaration(name, one)}" for name, one in types)])


def camel(words: list[str]) -> str:
    return words[0] + "".join(word.title() for word in words[1:])


def parameter(argument: Argument) -> str:
    kind = " | ".join(map(json.dumps, argument.choices)) or KINDS.get(argument.kind, "string")
    if argument.kind == "switch" and argument.choices:
        kind = f"boolean | {kind}"
    if argument.is_repeatable:
        kind = f"ReadonlyArray<{kind}>" if argument.is_command else f"{kind} | ReadonlyArray<{kind}>"
    name = camel(argument.name.split("-"))
    return f"{name}: {kind}" if argument.is_required else f"{name}?: {kind} | undefined"


def definition(function: Function) -> str:
    name, options = camel(function.words), camel(["", *function.words, "options"])
    fields = "".join(f"  {comment(one.help)}\n  {parameter(one)};\n" for one in function.optional + function.flags)
    interface = f"export interface {options} extends run.ProcessOptions {{\n{fields}}}\n"

    def signature(keywords: str, last: str, result: str) -> str:
        parameters = ", ".join([*map(parameter, function.required), last])
        return f"{comment(function.about)}\nexport {keywords} {name}({parameters}): Promise<{result}>"

    result, overloads = f"reports.{function.report}" if function.report else "number", ""
    taken, flags = [PROCESS, *(operand.name for operand in function.optional)], "flags"
    if function.has_fleets:
        alone = f"options?: {options} & {{ box?: string | undefined; selector?: undefined }}"
        overloads = signature("function", alone, result) + ";\n"
        result += " | reports.FleetReport"
        overloads += signature("function", f"options: {options}", result) + ";\n"
        flags = '{ ...flags, box: run.some("box", flags.box) }'
    elif function.may_be_fleet:
        result += " | reports.FleetReport"

    parts = function.arguments(flags, [operand.name for operand in function.required + function.optional])
    arguments = ", ".join(f"...run.{how}({what})" if how else json.dumps(what) for how, what in parts)
    generic = "" if function.manner == "status" else f"<{result if function.report else 'unknown'}>"
    call = f"await run.{function.manner}{generic}({json.dumps(function.words)}, [{arguments}], {{ {PROCESS} }})"
    if function.manner == "around":
        call = f"({call})[{0 if function.report else 1}]"
    last = f"options: {options}" + ("" if any(flag.is_required for flag in function.flags) else " = {}")
    body = f"  const {{ {', '.join(taken)}, ...flags }} = options;\n  return {call};\n"
    # The two operands of `push` and `pull` can be left out, and can also be given as parameters.
    if len(function.optional) > 1:
        names = [operand.name for operand in function.optional]
        for operands in [], names:
            parameters = ", ".join([*(f"{name}: string" for name in operands), f"options?: {options}"])
            overloads += signature("function", parameters, result) + ";\n"
        last = "...given: unknown[]"
        body = f"  const options = run.named<{options}>({json.dumps(names)}, given);\n{body}"
    return f"{interface}\n{overloads}{signature('async function', last, result)} {{\n{body}}}\n"


def commands() -> str:
    imports = 'import type * as reports from "./reports";\nimport * as run from "./run";\n'
    return "\n".join([HEADING, imports, *map(definition, bindings.functions())])


if __name__ == "__main__":
    (interface.GENERATED / "npm/src/reports.ts").write_text(reports(), encoding="utf-8")
    (interface.GENERATED / "npm/src/commands.ts").write_text(commands(), encoding="utf-8")
