"""Rewrites the public headers for Doxygen: reference_headers.py OUTPUT_FOLDER HEADER...

Plain comments become Doxygen's, each header becomes a group, and what is private or internal goes.
It relies on the layout that clang-format gives, and fails if a public class lacks its comment.
"""

import re
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

CONTRACT = ("Ownership:", "Threads:", "Exceptions:")

# What a user sees of the internal names in public declarations.
STAND_INS = {
    r"public internal::\w+Layer": "public Block",
    r"internal::Number": "double",
    r"internal::Shards<N>": "auto",
    r"internal::(Arithmetic|SpanOfElements)": "typename",
    r"internal::kRangeType<.*>": "int64_or_float32",
}

HIDDEN = re.compile(
    r"namespace .*internal|inline \S+ internal::"
    r"|(class|struct) \w+;|using tally::|(template <.*> )?\w+\(.* -> "  # These add no name.
)
SCOPE = re.compile(r"(template <.*> )?(typedef )?(namespace|class|struct|enum|extern)\b.*\{$")
CLASS = re.compile(r"(?:template <.*> )?(?:typedef )?(class|struct) (\w+)(?: : public (\w+))? \{$")
HEADING = re.compile(r"[A-Z][\w ]{,30}")


@dataclass
class Declaration:
    """A declaration on one line, or a comment that stands alone and so has no code."""

    comment: list[str]
    code: str = ""
    members: list["Declaration"] = field(default_factory=list)
    end: str = ""  # The line that closes its members.


def without_body(code: str) -> str:
    """A function's signature. Other code stays as it is."""
    for match in re.finditer(r"\)( const)?( override)?( \{| : )", code):
        head = code[: match.start() + 1]
        if head.count("(") == head.count(")"):
            return code[: match.start(3)] + ";"
    return code


def read_declaration(lines: deque[str], ends: str) -> Declaration:
    """Takes one declaration, with the comment that trails it."""
    code = ""
    while True:
        text, _, trailing = lines.popleft().partition("// ")
        code = f"{code} {text.strip()}".strip()
        comment = [trailing] if trailing and not trailing.startswith("NOLINT") else []
        if SCOPE.match(code):
            members = read_members(lines, ",;}" if code.startswith("enum") else ";}")
            return Declaration(comment, code, members, lines.popleft().partition("//")[0])
        if code[-1] in ends and all(code.count(a) == code.count(b) for a, b in ("()", "{}")):
            return Declaration(comment, without_body(code))


def read_members(lines: deque[str], ends: str = ";}") -> list[Declaration]:
    """Reads up to a closing brace. A comment holds until the next comment or empty line."""
    members = []
    comment: list[str] = []
    is_private = False
    while lines and not lines[0].startswith("}") and lines[0] != "};":
        if lines[0].startswith("//"):
            comment = []
            while lines[0].startswith("//"):
                comment.append(lines.popleft()[3:])
            if not lines[0] or lines[0].startswith("#"):
                members.append(Declaration(comment))
        elif lines[0] in ("public:", "protected:", "private:"):
            is_private = lines[0] == "private:"
            members.append(Declaration([], lines.popleft()))
        elif not lines[0] or lines[0].startswith("#"):
            lines.popleft()
            comment = []
        else:
            member = read_declaration(lines, ends)
            member.comment = comment + member.comment
            if not is_private:
                members.append(member)
    return members


def escaped(text: str) -> str:
    """Escapes what Doxygen would take for markup, outside of `code` and "quotes"."""
    return re.sub(r'(`.*?`|".*?")|[<>&%#@\\]', lambda m: m[1] or "\\" + m[0], text)


def doxygen_comment(comment: list[str], *commands: str) -> str:
    """Indented lines become an example, and each part of a contract a paragraph."""
    lines = list(commands)
    for line in comment:
        if line.startswith("  "):
            lines += ["@code", line[2:], "@endcode"]
        elif line.startswith(CONTRACT):
            lines += ["", "@par " + escaped(line).replace(": ", "\n", 1)]
        else:
            lines.append(escaped(line))
    text = "\n".join(lines).replace("@endcode\n@code\n", "")
    return "".join(f"/// {line}\n" for line in text.split("\n")) if lines else ""


class Header:
    """One header, as a group of the reference."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.path = source.removeprefix("bindings/c/")  # Once installed.
        self.group = self.own_group = re.sub(r"\W", "_", self.path)
        self.faults: list[str] = []

    def rewritten(self) -> str:
        lines = deque(line.strip() for line in Path(self.source).read_text().splitlines())
        members = read_members(lines)
        if self.source == "tally.h":
            return doxygen_comment(members[0].comment, "@mainpage Overview")
        text = "".join(self.write(members, in_class=False))
        if "@ingroup" not in text:
            return ""
        return doxygen_comment([], f"@defgroup {self.own_group} {self.path}") + "\n" + text

    def write(self, members: list[Declaration], in_class: bool) -> Iterator[str]:
        for member in members:
            code = member.code
            for pattern, stand_in in STAND_INS.items():
                code = re.sub(pattern, stand_in, code)
            if not code:
                yield self.introduction(member.comment) + "\n"
            elif HIDDEN.match(code):
                continue
            elif code.startswith(("namespace", "extern")):
                yield from (code, "\n", *self.write(member.members, in_class), member.end, "\n")
            elif not (in_class and "internal::" in code):
                if "internal::" in code:
                    self.faults.append(f"{self.source}: this needs an entry in STAND_INS: {code}")
                comment = member.comment + self.check_class(code, member.comment)
                yield doxygen_comment(comment, *([] if in_class else [f"@ingroup {self.group}"]))
                yield from (code, "\n", *self.write(member.members, True), member.end, "\n")

    def introduction(self, comment: list[str]) -> str:
        """A comment that stands alone describes the group. A heading starts a smaller one."""
        if not HEADING.fullmatch(comment[0]):
            return doxygen_comment(comment, f"@addtogroup {self.group}", "@details")
        self.group = f"{self.own_group}_{comment[0].replace(' ', '_')}"
        commands = f"@defgroup {self.group} {comment[0]}", f"@ingroup {self.own_group}"
        return doxygen_comment(comment[1:], *commands)

    def check_class(self, code: str, comment: list[str]) -> list[str]:
        """Notes what the comment of a class lacks, and returns what its base adds to it."""
        match = CLASS.match(code.replace(" : public std::runtime_error", ""))
        if not match:
            return []
        kind, name, base = match.groups()
        if not comment:
            self.faults.append(f"{self.source}: {name} needs a comment")
        if base:
            return ["", f"Its ownership, threading and exceptions are those of {base}."]
        for part in CONTRACT if kind == "class" else ():
            if not any(line.startswith(part) for line in comment):
                self.faults.append(f'{self.source}: the comment of {name} needs a line "{part}"')
        return []


def main() -> None:
    faults = []
    for source in sorted(sys.argv[2:]):
        header = Header(source)
        output = Path(sys.argv[1], "tally", header.path)
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(header.rewritten())
        faults += header.faults
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
