#!/usr/bin/env python3
"""Write the pages under docs/reference from the binary and from the Rust source.

    scripts/reference.py target/debug/bogie [--check]

The wording of limits.md is in scripts/limits.md.in. There, `{{PATH NAME}}` stands for the value of the
constant NAME in the Rust file PATH, and `{{PATH NAME bytes}}` for that value as a size.
"""

import argparse
import ast
import difflib
import json
import operator
import re
import subprocess
import sys
import tempfile
import textwrap
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Bogie = Callable[..., str]
# An argument, a flag or a subcommand, and its help.
Entry = tuple[str, str]

ROOT = Path(__file__).resolve().parent.parent
WIDTH = 120
# The page that explains each table of the configuration.
EXPLAINED_IN = {
    "work": "[Backlogs](../backlogs.md#settings)",
    "notify": "[Notifications](../unattended.md#notifications)",
    "reflections": "[Reflections](../reflections.md#experiments)",
    "sandbox": "[Security](../security.md)",
    "import": "[Claude Code and Codex CLI](../claude-code-and-codex.md)",
    "rails": "[Options](options.md) for the built-in rails. The keys below define a "
    "[command rail](../rails.md#command-rails)",
    "tools": "[Options](options.md#tools) for the built-in descriptions",
    "roles": "[Roles](../roles.md#your-own-roles)",
    "outside": "[Outside agents](../outside-agents.md)",
    "providers": "[Providers](../providers.md)",
    "models": "[Prices](../models.md#prices)",
    "diagnostics": "[Diagnostics](../diagnostics.md)",
    "policy": "[Policy](../policy.md)",
}


class SourceError(Exception):
    """The binary or the Rust source does not have what a page needs."""


# Markdown


def escaped(text: str) -> str:
    """Plain `text` as one line of Markdown. Its code spans stay as they are."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    parts[::2] = [re.sub(r"[*<~$]|\b_", r"\\\g<0>", part) for part in parts[::2]]
    return "".join(parts)


def paragraph(markdown: str) -> str:
    return textwrap.fill(markdown, WIDTH, break_long_words=False, break_on_hyphens=False)


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """A table, or nothing if there are no `rows`."""
    titles, *body = ([cell.replace("|", r"\|") for cell in row] for row in [header, *rows])
    lines = ["| " + " | ".join(row) + " |" for row in [titles, *body]]
    return "\n".join([lines[0], "|---" * len(titles) + "|", *lines[1:]]) if body else ""


def fenced(text: str) -> str:
    return f"```text\n{text}\n```"


def link(label: str, heading: str) -> str:
    anchor = re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-"))
    return f"[{label}](#{anchor})"


def page(title: str, source: str, blocks: Iterable[str]) -> str:
    note = f"*`scripts/reference.py` generates this page from {source}. Do not edit it.*"
    return "\n\n".join(block for block in [f"# {title}", note, *blocks] if block) + "\n"


# commands.md


@dataclass
class Command:
    name: str
    about: str
    usage: str = ""
    subcommands: list["Command"] = field(default_factory=list)
    # The arguments and flags, by their heading in the help.
    sections: dict[str, list[Entry]] = field(default_factory=dict)
    # The examples and other closing remarks, as Markdown.
    remarks: list[str] = field(default_factory=list)

    def entries(self) -> list[Entry]:
        return [entry for entries in self.sections.values() for entry in entries]

    def descendants(self) -> Iterator[tuple["Command", "Command"]]:
        """Each command below this one, with its parent."""
        for command in self.subcommands:
            yield command, self
            yield from command.descendants()


def entries_in(lines: list[str]) -> list[Entry]:
    """The entries under one heading. A line that is indented further than a flag continues the help above."""
    entries: list[Entry] = []
    for line in lines:
        if line.startswith(" " * 7):
            name, text = entries.pop()
            entries.append((name, f"{text}\n{line.strip()}".strip()))
        else:
            name, _, text = line.strip().partition("  ")
            entries.append((name, text.strip()))
    return [entry for entry in entries if entry[0] not in ("help", "-h, --help")]


def read_command(bogie: Bogie, words: list[str]) -> Command:
    about, *blocks = re.split(r"\n\n(?=\S)", bogie(*words, "--help").strip())
    command = Command(" ".join(["bogie", *words]), about)
    for block in blocks:
        first, *lines = (line for line in block.splitlines() if line.strip())
        if first.startswith("Usage: "):
            command.usage = textwrap.dedent(block.replace("Usage:", " " * len("Usage:"), 1))
        elif first == "Commands:":
            command.subcommands = [read_command(bogie, [*words, name]) for name, _ in entries_in(lines)]
        elif first.startswith("Example"):
            command.remarks += [first, fenced(textwrap.dedent("\n".join(lines)))]
        elif first.endswith(":"):
            command.sections[first.removesuffix(":")] = entries_in(lines)
        else:
            command.remarks.append(paragraph(escaped(block)))
    if not command.usage:
        raise SourceError(f"the help of `{command.name}` has no usage line")
    return command


def shared_flags(commands: Iterable[Command]) -> dict[str, list[Entry]]:
    """The flags that several commands have under the same heading, by that heading."""
    counts = Counter(
        (title, entry)
        for command in commands
        for title, entries in command.sections.items()
        for entry in entries
        if title not in ("Arguments", "Options")
    )
    groups: dict[str, list[Entry]] = {}
    for (title, entry), count in counts.items():
        if count > 1:
            groups.setdefault(title, []).append(entry)
    return groups


def flag_table(entries: Iterable[Entry]) -> str:
    rows = ([f"`{name}`", "<br>".join(map(escaped, text.splitlines()))] for name, text in entries)
    return table(["Argument or flag", "Meaning"], rows)


def command_blocks(command: Command, inherited: Command | None, groups: dict[str, list[Entry]]) -> list[str]:
    """All that is said of `command`. Flags that stand in `groups` or at the `inherited` command are links."""
    elsewhere: list[Entry] = []
    links = []
    if inherited and inherited.entries() and set(inherited.entries()) <= set(command.entries()):
        elsewhere += inherited.entries()
        links.append(f"The flags of {link(f'`{inherited.name}`', inherited.name)}")
    for title, group in groups.items():
        taken = [entry for entry in command.sections.get(title, []) if entry in group]
        elsewhere += taken
        if len(taken) == len(group):
            links.append(f"All flags under {link(title, title)}")
        elif taken:
            names = ", ".join(f"`{name.split(' <')[0]}`" for name, _ in taken)
            links.append(f"From {link(title, title)}: {names}")
    own = [entry for entry in command.entries() if entry not in elsewhere]
    subcommands = ([link(f"`{sub.name}`", sub.name), escaped(sub.about)] for sub in command.subcommands)
    return [
        paragraph(escaped(command.about) + "."),
        fenced(command.usage),
        table(["Command", "What it does"], subcommands),
        flag_table(sorted(own, key=lambda entry: entry[0].startswith("-"))),
        "Shared flags:" if links else "",
        "\n".join(f"- {text}" for text in links),
        *command.remarks,
    ]


def commands_page(bogie: Bogie) -> str:
    top = read_command(bogie, [])
    groups = shared_flags(command for command, _ in top.descendants())
    blocks = [
        "Every command takes `--help`. The [flags that commands share](#shared-flags) are listed once.",
        "## bogie",
        *command_blocks(top, None, groups),
        "## Shared flags",
    ]
    for title, group in groups.items():
        blocks += [f"### {title}", flag_table(group)]
    for command, parent in top.descendants():
        blocks.append(f"{'##' if parent is top else '###'} {command.name}")
        blocks += command_blocks(command, parent, groups)
    return page("Commands", "the `--help` of every command", blocks)


# configuration.md


class Schema:
    """The JSON Schema of config.toml."""

    def __init__(self, root: Json) -> None:
        self.root = root

    def resolved(self, node: Json) -> Json:
        """`node` without its reference, and without the choice of null, which TOML does not have."""
        if "$ref" in node:
            return self.resolved(self.root["$defs"][node["$ref"].rpartition("/")[2]])
        choices = [choice for choice in node.get("anyOf", []) if choice.get("type") != "null"]
        return self.resolved(choices[0]) if len(choices) == 1 else node

    def type_of(self, node: Json) -> str:
        node = self.resolved(node)
        if values := node.get("enum") or [choice["const"] for choice in node.get("oneOf", [])]:
            return ", ".join(f"`{value}`" for value in values[:-1]) + f" or `{values[-1]}`"
        if "anyOf" in node:
            # A string, or else one other form.
            return {"number": "time", "array": "list", "object": "string or file"}[node["anyOf"][1]["type"]]
        kind: str = node["type"] if isinstance(node["type"], str) else node["type"][0]
        if kind == "array":
            item = self.type_of(node["items"])
            return f"array of {item}" + ("" if item.endswith("`") else "s")
        return "table" if kind == "object" else kind

    def inner(self, node: Json) -> tuple[str, Json] | None:
        """The table that `node` is or holds, and what stands between their keys in a dotted key."""
        node = self.resolved(node)
        forms = [(".NAME", node.get("additionalProperties")), ("[]", node.get("items")), ("", node)]
        tables = ((step, self.resolved(form)) for step, form in forms if isinstance(form, dict))
        return next(((step, form) for step, form in tables if "properties" in form), None)

    def row(self, name: str, node: Json, is_required: bool = False) -> list[str]:
        if "description" not in node:
            print(f"warning: the key `{name}` has no description", file=sys.stderr)
        text = escaped(node.get("description", ""))
        return [f"`{name}`", self.type_of(node) + (", required" if is_required else ""), text]

    def rows(self, parent: Json, prefix: str, listed: list[tuple[str, Json]]) -> Iterator[list[str]]:
        """A row for each key in and below `parent`. The keys of a table that is `listed` are not repeated."""
        for key, node in parent["properties"].items():
            row = self.row(prefix + key, node, key in parent.get("required", []))
            step, inner = self.inner(node) or ("", None)
            if same := next((name for name, known in listed if known == inner), None):
                yield [*row[:2], f"{row[2]} It has the keys of `{same}`.".strip()]
                continue
            yield row
            if inner:
                listed.append((prefix + key, inner))
                yield from self.rows(inner, f"{prefix}{key}{step}.", listed)


def configuration_page(bogie: Bogie) -> str:
    schema = Schema(json.loads(bogie("schema", "config")))
    keys = schema.root["properties"]
    # The schema names each built-in tool, and all have the same keys.
    keys["tools"]["additionalProperties"] = next(iter(keys["tools"]["properties"].values()))
    header = ["Key", "Type", "Meaning"]
    plain, headings, tables = [], [], []
    for key, node in keys.items():
        if not (found := schema.inner(node)):
            plain.append(schema.row(key, node))
            continue
        heading = f"`[{key}{found[0]}]`"
        more = f" See {EXPLAINED_IN[key]}." if key in EXPLAINED_IN else ""
        headings.append(link(heading, heading))
        tables += [
            f"## {heading}",
            paragraph(escaped(node.get("description", "")) + more),
            table(header, schema.rows(found[1], "", [])),
        ]
    blocks = [
        paragraph(
            "These are the keys of `config.toml` and of `--set`. [Configuration](../configuration.md) says "
            "where the files are, and how to write a [time, a list](../configuration.md#values) or a "
            "[file](../configuration.md#options). `NAME` stands for a name that you choose, and `[]` for "
            "each table of an array."
        ),
        paragraph("Tables: " + ", ".join(headings) + "."),
        "## Top-level keys",
        table(header, plain),
        *tables,
    ]
    return page("Configuration keys", "`bogie schema config`", blocks)


# options.md

LONGEST_DEFAULT_IN_A_CELL = 40


def commented_items(text: str) -> Iterator[tuple[str, str, Any]]:
    """Each header and key of a TOML `text`, with its comment and its value. An unset key has None."""
    comment: list[str] = []
    lines = iter(text.splitlines())
    for line in lines:
        if unset := re.fullmatch(r"# (\w+) is not set", line):
            yield unset[1], " ".join(comment), None
        elif line.startswith("#"):
            comment.append(line[1:].strip())
            continue
        elif line.startswith("["):
            yield line, " ".join(comment), None
        elif line:
            if quotes := re.match(r"\w+ = (\"\"\"|''')", line):
                while not line[quotes.end() :].endswith(quotes[1]):
                    line += "\n" + next(lines)
            [(key, value)] = tomllib.loads(line).items()
            yield key, " ".join(comment), value
        comment = []


def folded(summary: str, text: str) -> str:
    lines = (textwrap.fill(line, 100, break_on_hyphens=False) for line in text.splitlines())
    block = fenced("\n".join(lines))
    return f"<details><summary>{summary}</summary>\n\n{block}\n\n</details>"


def options_page(bogie: Bogie) -> str:
    sections: list[tuple[str, str, list[tuple[str, str, Any]]]] = []
    for name, comment, value in commented_items(bogie("rails", "--options")):
        if name.startswith("["):
            sections.append((name, comment, []))
        else:
            sections[-1][2].append((name, comment, value))

    rails, names, tools, long_tools = [], [], [], []
    for header, about, options in sections:
        kind, _, name = header.strip("[]").partition(".")
        if kind == "tools":
            [(_, _, text)] = options
            if "\n" in text:
                long_tools.append(folded(f"The description of <code>{name}</code>", text))
            tools.append([f"`{name}`", "*Below*" if "\n" in text else escaped(text)])
            continue
        rows, folds = [], []
        for key, meaning, value in options:
            default = "Not set" if value is None else f"`{json.dumps(value)}`"
            if isinstance(value, str) and len(value) > LONGEST_DEFAULT_IN_A_CELL:
                folds.append(folded(f"The default of <code>{key}</code>", value))
                default = "*Below*"
            rows.append([f"`{key}`", default, escaped(meaning)])
        names.append(link(f"`{name}`", header))
        rails += [f"## `{header}`", escaped(about), table(["Option", "Default", "Meaning"], rows), *folds]
    blocks = [
        paragraph(
            "A [rail](../roles.md#rails) is one capability of an agent, and its options are its prompts and "
            "numbers. [Configuration](../configuration.md#options) shows how to set them. Long texts are "
            "wrapped here; `bogie rails --options` prints them exactly."
        ),
        paragraph(f"Rails: {', '.join(names)}. {link('Tools', 'Tools')} come last."),
        *rails,
        "## Tools",
        "Each `[tools.NAME]` table has one option, `description`: what the model is told about the tool.",
        table(["Tool", "Default description"], tools),
        *long_tools,
    ]
    return page("Options of rails and tools", "`bogie rails --options`", blocks)


# limits.md

OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: operator.lshift,
}


def evaluate(node: ast.expr) -> int:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
            return OPERATORS[type(op)](evaluate(left), evaluate(right))
    raise ValueError(ast.unparse(node))


def as_size(count: int) -> str:
    # Linux's limit on an argument counts the NUL at its end.
    for rest, size in [("", count), (" less one byte", count + 1)]:
        for unit, shift in [("GiB", 30), ("MiB", 20), ("KiB", 10)]:
            if size % (1 << shift) == 0:
                return f"{size >> shift:,} {unit}{rest}"
    return f"{count / 1e6:g} MB" if count % 10_000 == 0 else f"{count:,} bytes"


def as_time(seconds: int) -> str:
    units = [("hour", 3600), ("minute", 60), ("second", 1)]
    unit, count = next((unit, seconds // length) for unit, length in units if seconds % length == 0)
    return f"{count:,} {unit}{'' if count == 1 else 's'}"


def figure(placeholder: re.Match[str]) -> str:
    """The value of the constant that a `placeholder` of the template names."""
    if not (parts := re.fullmatch(r"(\S+\.rs) (\w+)( bytes)?", placeholder[1])):
        raise SourceError(f"{placeholder[0]} is not `PATH NAME` or `PATH NAME bytes`")
    path, name, is_size = parts.groups()
    pattern = rf"^\s*(?:pub\S* )?const {name}: [^=]+=([^;]+);"
    found = re.findall(pattern, (ROOT / path).read_text("utf-8"), re.MULTILINE)
    if len(found) != 1:
        raise SourceError(f"{path} has {len(found)} constants named {name}; correct scripts/limits.md.in")
    expression = " ".join(found[0].split())
    seconds = re.fullmatch(r"Duration::from_secs\((.*)\)", expression)
    try:
        value = evaluate(ast.parse(seconds[1] if seconds else expression, mode="eval").body)
    except (SyntaxError, ValueError) as error:
        raise SourceError(f"{path}: {name} = {expression} is not simple arithmetic") from error
    return as_time(value) if seconds else as_size(value) if is_size else f"{value:,}"


def limits_page() -> str:
    template = (ROOT / "scripts/limits.md.in").read_text("utf-8")
    text = re.sub(r"\{\{(.*?)\}\}", figure, template).strip()
    return page("Limits on input", "`scripts/limits.md.in` and the constants in the code", [text])


def pages(binary: Path) -> dict[str, str]:
    # An empty home and folder, so that nobody's configuration shows in a page.
    with tempfile.TemporaryDirectory() as empty:

        def bogie(*arguments: str) -> str:
            environment = {"HOME": empty, "BOGIE_HOME": f"{empty}/bogie"}
            ran = subprocess.run(
                [binary, *arguments],
                cwd=empty,
                env=environment,
                capture_output=True,
                encoding="utf-8",
                check=False,
            )
            if ran.returncode != 0:
                raise SourceError(f"`bogie {' '.join(arguments)}` failed: {ran.stderr.strip()}")
            return ran.stdout

        return {
            "commands.md": commands_page(bogie),
            "configuration.md": configuration_page(bogie),
            "options.md": options_page(bogie),
            "limits.md": limits_page(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path, help="a current build of bogie")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a page is stale")
    arguments = parser.parse_args()
    try:
        generated = pages(arguments.binary.resolve())
    except (SourceError, OSError) as error:
        sys.exit(f"error: {error}")

    is_stale = False
    for name, text in generated.items():
        shown = f"docs/reference/{name}"
        path = ROOT / shown
        old = path.read_text("utf-8") if path.exists() else ""
        if not arguments.check:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, "utf-8")
        elif old != text:
            is_stale = True
            before, after = old.splitlines(keepends=True), text.splitlines(keepends=True)
            sys.stdout.writelines(difflib.unified_diff(before, after, shown, f"{shown} (generated)"))
    if is_stale:
        sys.exit(f"error: the reference is stale; run scripts/reference.py {arguments.binary}")


if __name__ == "__main__":
    main()
