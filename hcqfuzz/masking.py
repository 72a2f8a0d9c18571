"""Tells secrets from other settings, and takes them out of whatever is written down."""

import json
import os
import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote

CREDENTIAL_NAME = re.compile(r"SECRET|PASSW|CREDENTIAL|_(PASS|PWD)$|(TOKEN|(API|ACCESS|PRIVATE)_?KEY)(_|$)", re.I)
SECRET_NAME = re.compile(rf"{CREDENTIAL_NAME.pattern}|(^|_)(KEY|AUTH)(_|$)", re.I)  # CACHE_KEY has this, too
URL_PASSWORD = r"(://[^/\s:@\"']{0,200}:)(?!\d*/)[^\s\"']{1,200}(?=@)"
# Each pattern is tried only on text that has one of its words, which keeps a flood of output cheap. Its group stays.
SHAPES = [
    (words.encode().split(), re.compile(pattern.encode()))
    for words, pattern in {
        "://": URL_PASSWORD,
        "hf_ ghp_ gho_ ghs_ ghu_ github_pat_ glpat- sk- xox": (
            r"\b(hf_|gh[posu]_|github_pat_|glpat-|sk-|xox[abprs]-)[A-Za-z0-9][\w-]{15,}"
        ),
        "akia asia": r"\b(A[KS]IA)[0-9A-Z]{16}\b",
        "bearer basic": r"\b(Bearer |Authorization: Basic )[\w.~+/=-]{8,}",
        "token secret passw key": (
            r"(?i)((?:token|secret|passw(?:or)?d|(?:api|access|secret)[_-]?key)"
            r"(?:=[\"']?|[\"']: [\"']|: (?=\S{16})))(?!\d+\.\d)"
            r"(?=[\w.~+/-]{0,200}[a-z])(?=[\w.~+/-]{0,200}\d)[\w.~+/-]{8,}"
        ),
    }.items()
]
LONGEST_SECRET = 4096
# The secrets that did not come from the shell. They last as long as this process.
GIVEN: dict[str, str] = {}


def secret_value(name: str) -> str | None:
    return GIVEN.get(name, os.environ.get(name))


def is_trivial(value: str) -> bool:
    """A value like that of USE_AUTH=1 or MAX_TOKEN=4096 is trivial. Masking it would spoil every log."""
    return len(value) < 4 or (value.isdecimal() and len(value) < 8) or value.lower() in ("true", "false", "none")


def looks_made_up(value: str) -> bool:
    """Unlike a word, a number or a file's name, which settings such as SORT_KEY and TOKEN_FILE have."""
    return len(value) >= (16 if value.isalpha() or value.isdecimal() else 8) and not os.path.exists(value)


def remember(name: str, value: str) -> None:
    """Notes the secret of a setting that was typed, whose name is evidence enough."""
    if SECRET_NAME.search(name) and not is_trivial(value):
        GIVEN[name] = value


def is_secret(name: str, value: str, masker: Masker) -> bool:
    is_users = SECRET_NAME.search(name) and value == secret_value(name)
    return bool(is_users or (CREDENTIAL_NAME.search(name) and looks_made_up(value))) or masker.text(value) != value


class Masker:
    def __init__(self, own: Iterable[str] = ()) -> None:
        """Knows the values `own`, those in the shell that are named like secrets, and the shapes of others."""
        values = [value for name, value in os.environ.items() if SECRET_NAME.search(name) and looks_made_up(value)]
        for value in own:  # of an address, only the password is secret
            password = re.search(URL_PASSWORD, value)
            values += [password[0].removeprefix(password[1])] if password else value.splitlines()
        forms = {
            form
            for v in values
            if not is_trivial(v)
            for form in (v, json.dumps(v)[1:-1], repr(v)[1:-1], quote(os.fsencode(v)))
        }
        self.values = sorted(map(os.fsencode, forms), key=len, reverse=True)

    def __call__(self, data: bytes) -> bytes:
        for value in self.values:
            data = data.replace(value, b"***")
        lower = data.lower()
        for words, pattern in SHAPES:
            if any(word in lower for word in words):
                data = pattern.sub(rb"\1***", data)
        return data

    def text(self, text: str) -> str:
        return self(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def strings(self, value: Any) -> Any:
        """Masks the strings in anything that JSON can hold."""
        if isinstance(value, dict):
            return {self.text(name): self.strings(item) for name, item in value.items()}
        return (
            self.text(value)
            if isinstance(value, str)
            else list(map(self.strings, value))
            if isinstance(value, list)
            else value
        )


class MaskedStream:
    """Holds an unfinished line back, because a secret may arrive in two pieces."""

    def __init__(self, masker: Masker, write: Callable[[bytes], object]) -> None:
        self.masker, self.pass_on, self.held = masker, write, b""

    def write(self, data: bytes) -> None:
        data = self.held + data
        if len(data) - (end := max(data.rfind(b"\n"), data.rfind(b"\r")) + 1) <= LONGEST_SECRET:
            ready, self.held = self.masker(data[:end]), data[end:]
        else:
            data = self.masker(data)
            ready, self.held = data[:-LONGEST_SECRET], data[-LONGEST_SECRET:]
        self.pass_on(ready)

    def close(self) -> None:
        self.pass_on(self.masker(self.held))
        self.held = b""
