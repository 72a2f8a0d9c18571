"""What differs between two tinygrads, in terms that a campaign can aim at."""

import ast
import difflib
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType

MOST_CALLERS = 3  # a function with more is a general one, and they say nothing about it


@dataclass
class Change:
    """Files are named within the package, and lines are those of the newer one."""

    lines: dict[str, list[int]] = field(default_factory=dict)  # changed, and inside a function
    spans: dict[str, list[tuple[int, int]]] = field(default_factory=dict)  # the functions and rules that have changed
    functions: set[str] = field(default_factory=set)  # the names of those, and of their callers
    settings: set[str] = field(default_factory=set)  # the words in capitals that all of these use


def sources(root: Path) -> dict[str, str]:
    files = (file for file in (root / "tinygrad").rglob("*.py") if "autogen" not in file.parts and file.is_file())
    return {str(file.relative_to(root / "tinygrad")): file.read_text(errors="replace") for file in files}


def lines_of_functions(code: CodeType) -> Iterator[int]:
    """The others run whenever their module is imported."""
    if code.co_flags & inspect.CO_OPTIMIZED and code.co_name != "__annotate__":
        yield from (line for *_, line in code.co_lines() if line)
    for inner in code.co_consts:
        yield from lines_of_functions(inner) if isinstance(inner, CodeType) else ()


def text_of(node: ast.FunctionDef | ast.Tuple, source: str) -> str:
    return "\n".join(source.split("\n")[node.lineno - 1 : node.end_lineno])


def changed_parts(old: str, new: str) -> tuple[set[int], list[ast.FunctionDef | ast.Tuple]]:
    """The lines that are new, and the functions and rules that have gained or lost one."""
    edits = difflib.SequenceMatcher(None, old.split("\n"), new.split("\n"), autojunk=False).get_opcodes()
    added = {line + 1 for tag, _, _, start, end in edits if tag != "equal" for line in range(start, end)}
    touched = added | {start + side for tag, _, _, start, _ in edits if tag == "delete" for side in (0, 1)}

    def holders(node: ast.AST) -> Iterator[ast.FunctionDef | ast.Tuple]:
        if not isinstance(node, ast.FunctionDef | ast.Tuple):
            for child in ast.iter_child_nodes(node):
                yield from holders(child)
        elif touched.intersection(range(node.lineno, (node.end_lineno or 0) + 1)):
            yield node

    return added, list(holders(ast.parse(new)))


def callers(name: str, files: dict[str, str]) -> list[tuple[str, str]]:
    """Gives the name and the text of each function that calls this one."""
    call = re.compile(rf"(?<!def )\b{re.escape(name)}\(")
    if not 0 < len(calling := [source for source in files.values() if call.search(source)]) <= MOST_CALLERS:
        return []
    nodes = [(node, source) for source in calling for node in ast.walk(ast.parse(source))]
    texts = [(node.name, text_of(node, source)) for node, source in nodes if isinstance(node, ast.FunctionDef)]
    found = [(caller, text) for caller, text in texts if call.search(text)]
    return found if len(found) <= MOST_CALLERS else []


def change_between(base: Path, head: Path) -> Change:
    old, new, change = sources(base), sources(head), Change()
    for file in sorted(file for file, source in new.items() if source != old.get(file)):
        with suppress(SyntaxError):  # the runs will say so
            added, parts = changed_parts(old.get(file, ""), new[file])
            change.lines[file] = sorted(added.intersection(lines_of_functions(compile(new[file], file, "exec"))))
            change.spans[file] = [(part.lineno, part.end_lineno or 0) for part in parts]
            for part in parts:
                name = getattr(part, "name", "")
                for each, text in [(name, text_of(part, new[file])), *(callers(name, new) if name else ())]:
                    change.functions.add(each)
                    change.settings.update(re.findall(r"\b[A-Z][A-Z0-9_]+\b", text))
    return change
