"""Says each promise of this checkout in one line, and compares those with the lines that were recorded."""

import html
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import interface
from interface import Argument, Schema

HERE = Path(__file__).parent
DOCS = interface.TOP / "target/doc/boxhome"


def about(argument: Argument) -> Iterator[str]:
    yield "is a switch" if argument.kind == "switch" else "takes a value"
    yield from (f"can be {choice}" for choice in argument.choices)
    yield from (f"is also --{alias}" for alias in argument.aliases)
    if argument.short:
        yield f"is also -{argument.short}"
    if argument.default:
        yield f"is {argument.default} by default"
    if argument.is_repeatable:
        yield "can be repeated"


def commands() -> Iterator[str]:
    for command in interface.commands():
        name = " ".join(command.words)
        # In one line, so that needing more is a break.
        needs = [one.name for one in command.operands if one.is_required]
        needs += [f"--{flag.name}" for flag in command.flags if flag.is_required]
        yield f"{name} needs {', '.join(needs) or 'nothing'}"
        for place, operand in enumerate(command.operands, 1):
            yield from (f"{name} operand {place}, {operand.name}, {fact}" for fact in about(operand))
        for flag in command.flags:
            yield from (f"{name} --{flag.name} {fact}" for fact in about(flag))
        if command.summary:
            yield f"{name} reports a {command.summary}"
    yield from (f"exit status of {cause} is {status}" for cause, status in interface.table()["statuses"].items())


def kind(shape: Schema) -> str:
    if "$ref" in shape:
        return interface.referred(shape)
    return (
        f"list of {' or '.join(map(kind, interface.alternatives(shape['items'])))}"
        if "items" in shape
        else shape["type"]
    )


def output(name: str, shape: Schema) -> Iterator[str]:
    """A reader can cope with a new code, field or summary, but not with a field of a new type."""
    for key, field in shape.get("properties", {}).items():
        kinds = [str(one["const"]) if "const" in one else kind(one) for one in interface.alternatives(field)]
        yield f"{name}.{key} is {' or '.join(kinds)}"
        if key in shape["required"]:
            yield f"{name}.{key} is always there"
    if shape.get("type") != "object":
        yield from (f"{name} can be {one.get('const') or kind(one)}" for one in interface.alternatives(shape))


def reports() -> Iterator[str]:
    return (line for name, shape in interface.report_types().items() for line in output(name, shape))


def accepted(name: str, shape: Schema) -> Iterator[str]:
    """A file may be allowed more, and never less."""
    for one in interface.alternatives(shape):
        if "properties" in one:
            yield f"{name} needs {', '.join(one.get('required', [])) or 'no key'}"
            yield from (line for key, field in one["properties"].items() for line in accepted(f"{name}.{key}", field))
        elif "items" in one:
            yield from accepted(f"{name}[]", one["items"])
        else:
            yield f"{name} can be {one.get('const') or 'any ' + one['type']}"


def contract() -> Iterator[str]:
    return accepted("contract", interface.schema("contract"))


def plain(markup: str) -> str:
    """Without attributes, which each rustdoc shows in its own way."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>|#\[\w+\]", "", markup.replace("</div>", " "))).split())


def library() -> Iterator[str]:
    """From rustdoc's pages, since its JSON takes a nightly compiler."""
    for page in re.findall(r'<li><a href="([\w/]+\.\w+\.html)"', (DOCS / "all.html").read_text()):
        name, text = page.split(".")[1], (DOCS / page).read_text().partition('id="blanket-implementations"')[0]
        yield plain(re.findall(r'<pre class="rust item-decl">(.*?)</pre>', text, re.DOTALL)[0]).partition(" {")[0]
        if re.search("(struct|enum) is marked as non-exhaustive", text):
            yield f"{name} is non-exhaustive"
        member = r'id="(?:structfield|variant\.(\w+)\.field)\.\w+".*?<code>(.*?)</code>'
        for variant, field in re.findall(member, text):
            yield f"{name}{variant and '::' + variant}.{plain(field)}"
        for variant in re.findall(r'id="variant\.\w+".*?<h3 class="code-header">(.*?)</h3>', text):
            yield f"{name}::{plain(variant)}"
        for method in re.findall(r'<h4 class="code-header">(pub .*?)</h4>', text, re.DOTALL):
            yield f"{name}: {plain(method)}"
        for header in map(plain, re.findall(r'<h3 class="code-header">(impl.*?)</h3>', text)):
            # The compiler's own markers come and go with its version.
            if " for " in header and not re.search("Freeze|Unpin|UnwindSafe|Structural|Trivial", header):
                yield header


def needs_less(old: str, new: set[str]) -> bool:
    """Whether a line says what something needs, and only a part of that is needed today."""

    def needed(line: str) -> set[str]:
        return set(line.partition(" needs ")[2].split(", ")) - {"nothing", "no key"}

    name, verb, _ = old.partition(" needs ")
    return bool(verb) and any(line.startswith(name + verb) and needed(line) <= needed(old) for line in new)


def main(arguments: list[str]) -> int:
    accept = arguments == ["--accept"] if arguments in ([], ["--accept"]) else sys.exit("usage: promises [--accept]")
    broken, added = [], []
    for part in commands, reports, contract, library:
        file = HERE / f"{part.__name__}.txt"
        old, new = set(file.read_text().splitlines()), set(part())
        broken += [f"{file.name}: {line}" for line in sorted(old - new) if not needs_less(line, new)]
        added += [f"{file.name}: {line}" for line in sorted(new - old)]
        if accept:
            file.write_text("".join(f"{line}\n" for line in sorted(old | new)))
    for schema in interface.SCHEMAS.iterdir():
        kept = interface.TOP / "schemas" / schema.name
        if not kept.exists() or kept.read_bytes() != schema.read_bytes():
            added.append(f"schemas/{schema.name}")
            if accept:
                shutil.copy(schema, kept)

    if added:
        heading = "Recorded:" if accept else "New. If it is to be kept for good, run `scripts/promises --accept`:"
        print(heading, *added, sep="\n  ")
    if broken:
        heading = "BROKEN. Bring it back or, if no release had it, delete its line from tests/promises/:"
        print(heading, *broken, sep="\n  ")
    return 1 if broken or (added and not accept) else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
