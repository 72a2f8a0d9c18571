"""Copies the files of a user's own command into a report, so that the command runs anywhere."""

import ast
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from ..masking import SECRET_NAME, Masker, secret_value
from ..paths import expand

JOB = "job"  # the folder of a report that stands for the command's working folder
CODE = (".py", ".sh")
MOST_FILES, LARGEST_FILE = 300, 4 << 20
TOKEN = re.compile(r"""[^\s'"`;&|<>(){}=:,$]+""")  # what may be a file's name in a line of shell


class Attachments:
    def __init__(self, report: Path, workdir: Path, secrets: Sequence[str]) -> None:
        """`secrets` are the names of the run's. Without the value of one, no file can be cleared of it."""
        self.job, self.workdir = report / JOB, workdir.resolve()
        self.masker = Masker(filter(None, map(secret_value, secrets)))
        self.unknown_secrets = [name for name in secrets if not secret_value(name)]
        self.job.mkdir()
        self.outside: list[Path] = []  # folders other than the working one, each of which gets one in the report
        self.search_path: list[Path] = []
        self.copied: dict[Path, Path] = {}
        self.left_out: set[Path] = set()

    def found(self, name: str | Path, base: Path | None = None) -> Path | None:
        with suppress(OSError, ValueError):  # any text may be asked about
            if name and (path := Path(os.path.abspath((base or self.workdir) / name))).exists():
                return path
        return None

    def place(self, path: Path) -> Path:
        """Where the file goes within the job's folder."""
        if path.is_relative_to(self.workdir):
            return path.relative_to(self.workdir)
        if not any(path.is_relative_to(folder) for folder in self.outside):
            self.outside.append(path if path.is_dir() else path.parent)
        number, folder = next((n, folder) for n, folder in enumerate(self.outside, 1) if path.is_relative_to(folder))
        return f"outside{number}" / path.relative_to(folder)

    def python_path(self, setting: str) -> list[str]:
        """Modules are looked for there from now on. Returns the folders that stand for it."""
        self.search_path = [path for part in setting.split(os.pathsep) if (path := self.found(part))]
        return [str(self.place(path)) for path in self.search_path]

    def command(self, words: Sequence[str]) -> list[str]:
        program, *arguments = map(expand, words)
        if re.fullmatch(r"python[\d.]*", Path(program).name):
            program = "python3"
        elif Path(program).is_relative_to(sys.prefix):
            program = Path(program).name
        elif "/" in program and (copy := self.named(program)) != program:
            program = f"./{copy}"
        return [program, *(self.argument(flag, word) for flag, word in pairwise(["", *arguments]))]

    def argument(self, flag: str, word: str) -> str:
        if word.startswith("-") and "=" in word:
            flag, _, value = word.partition("=")
            return f"{flag}={self.argument(flag, value)}"
        if SECRET_NAME.search(flag.replace("-", "_")):
            return word
        if flag in ("-m", "-c"):
            self.follow_python(f"import {word}.__main__" if flag == "-m" else word, self.workdir)
        return self.named(word) if self.found(word) else self.follow_shell(word)

    def named(self, name: str) -> str:
        """What the command is to call it. Outside the working folder, all but scripts belong to the system."""
        if not (path := self.found(name)) or path == self.workdir:
            return name
        if not path.is_relative_to(self.workdir) and path.suffix not in CODE:
            self.left_out |= {path} if path.is_file() and not os.access(path, os.X_OK) else set()
            return name
        files = [file for file in sorted(path.rglob("*.py")) if file.is_file()] if path.is_dir() else [path]
        if not files or not all([self.attach(file) for file in files[:MOST_FILES]]):  # noqa: C419 - each is attached
            self.left_out.add(path)
            return name
        return name if self.place(path) == Path(name) else str(self.place(path))

    def attach(self, path: Path) -> bool:
        if path in self.copied:
            return True
        try:
            fits = path.is_file() and path.stat().st_size <= LARGEST_FILE and len(self.copied) < MOST_FILES
            content = path.read_bytes() if fits and not self.unknown_secrets else None
        except OSError:
            content = None
        is_code = path.suffix in CODE or (content or b"").startswith(b"#!")
        if content is None or (not is_code and self.may_hold_secret(path, content)):
            self.left_out.add(path)
            return False
        self.copied[path] = self.place(path)
        (copy := self.job / self.copied[path]).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(self.masker(content))
        copy.chmod(0o755 if os.access(path, os.X_OK) else 0o644)
        if is_code and not self.follow_python(content, path.parent):
            self.follow_shell(content.decode(errors="replace"))
        return True

    def may_hold_secret(self, path: Path, content: bytes) -> bool:
        words = {*re.split(r"[^\w]", path.name), *re.findall(r"\w+", content.decode(errors="replace"))}
        is_hidden = any(part.startswith(".") for part in self.place(path).parts)
        return is_hidden or any(map(SECRET_NAME.search, words)) or self.masker(content) != content

    def follow_shell(self, text: str) -> str:
        def renamed(match: re.Match[str]) -> str:
            path = self.found(match[0])
            name = self.named(match[0]) if path and path.is_file() else match[0]
            return name if name == match[0] else f"./{name}"

        return TOKEN.sub(renamed, text)

    def follow_python(self, source: str | bytes, folder: Path) -> bool:
        """Attaches its local modules, and the files that it names. False if it is not Python."""
        try:
            nodes = list(ast.walk(ast.parse(source)))
        except SyntaxError, ValueError:
            return False
        for node in nodes:
            for module in modules_of(node, folder, [folder, *self.search_path, self.workdir]):
                self.attach(Path(os.path.abspath(module)))
            if isinstance(node, ast.Constant) and isinstance(name := node.value, str):
                for path in filter(None, (self.found(name), self.found(name, folder))):
                    if path.is_file() and not (os.path.isabs(name) or ".." in name):
                        self.attach(path)
                    elif path.is_file() and path.is_relative_to(self.workdir):  # it would not look for a copy
                        self.left_out.add(path)
        return True

    def run_bits(self) -> str:
        """A line of shell that gives back what unzipping may take away."""
        files = [f"./{copy}" for path, copy in self.copied.items() if os.access(path, os.X_OK)]
        return f"chmod +x {shlex.join(files)} 2>/dev/null; " if files else ""


def modules_of(node: ast.AST, folder: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """The files that a statement may import. tinygrad is the reader's own."""
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        roots = [folder.joinpath(*[".."] * (node.level - 1))] if node.level else roots
    else:
        return
    for parts in (name.strip(".").split(".") for name in names):
        for root in roots if parts[0] != "tinygrad" else ():
            for module in (root.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1)):
                yield from filter(Path.is_file, (module / "__init__.py", module.with_name(f"{module.name}.py")))
