"""Find keys, tokens and passwords, and keep them out of what is stored."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dotenv.parser import parse_stream

from patternbench.base.source import fingerprint, project_variables
from patternbench.errors import InputError

MASK = "***"
# The name of a key that is known by its form alone.
BY_FORM = "credential"
SHORTEST, LONG = 8, 16
LONG_RUN = re.compile(rf"[A-Za-z\d]{{{LONG}}}")

# Whatever has a name of the first kind is a key. `--sort-key` shows why the second is not enough.
KEY_NAME = re.compile(r"(?i)(password|passwd|secret|api.?key|(^|api.?|access.?|auth.?)token)$")
MAYBE_KEY_NAME = re.compile(
    r"(?i)(secret|password|api.?key)(?![a-z])|(key|token|credentials?|(^|[_.-])(auth|pass|pat))(_?\d+)?$"
)
VALUE = r"(?P<value>[^\s\"'&,;()\[\]{}<>]+)"
NAMED_VALUES = [
    re.compile(rf"(?<![\w.-])-*(?P<name>\w[\w.-]{{0,60}})(?=[\"']?[=:] ?[\"']?{VALUE})"),
    re.compile(rf"(?<!\S)--?(?P<name>\w[\w-]*)(?= [\"']?(?!-){VALUE})"),
]
URL_PASSWORD = re.compile(r"://[^\s/:@]*:(?P<value>[^\s/]+)@")
KEY_FORMS = [
    re.compile(rf"\b(?:Bearer|Basic) {VALUE}"),
    re.compile(
        r"\b(?P<value>(?:sk-|[sr]k_|gsk_|hf_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|lsv2_|tvly-"
        r"|AKIA|AIza|eyJ)[\w.-]{15,}\w)"
    ),
]
RANDOM_WORD = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w-]*[A-Za-z\d]{24}[\w=-]*")
TOKEN_VARIABLE = re.compile(r"#token-env=(\w+)")
DOTENV = Path(".env")

# Keys that this process was given in a command or an address, each with a name for it.
_given: dict[str, str] = {}


def looks_like_key(value: str) -> bool:
    """Say whether a value is unlike a word, a number or a path, which an answer might hold."""
    is_mixed = len(value) >= SHORTEST and re.search(r"\d", value) and re.search("[A-Za-z]", value)
    is_long = LONG_RUN.search(value)
    is_path = re.match(r"[/~.]|\w:\\", value)
    return bool(is_long or (is_mixed and not is_path)) and "://" not in value


def find_keys(text: str) -> dict[str, str]:
    """Return the keys that a command, an address or an error holds, each with a name for it."""
    return {match["value"]: name for match, name in _matches(text)}


def _matches(text: str) -> Iterator[tuple[re.Match[str], str]]:
    for match in (match for form in KEY_FORMS for match in form.finditer(text)):
        if looks_like_key(match["value"]):
            yield match, BY_FORM
    for match in URL_PASSWORD.finditer(text):
        yield match, "password"
    for match in (match for form in NAMED_VALUES for match in form.finditer(text)):
        # As in "unexpected token: else".
        is_prose = text.startswith(": ", match.end()) and match["value"].isalpha()
        if _is_key(match["name"], match["value"]) and not is_prose:
            yield match, match["name"]


def _is_key(name: str, value: str) -> bool:
    name = name.lstrip("-")
    return bool(KEY_NAME.search(name) or (MAYBE_KEY_NAME.search(name) and looks_like_key(value)))


def remember_keys(text: str) -> None:
    """Note the keys in a command or an address, so that they are hidden wherever they turn up."""
    for value, name in find_keys(text).items():
        _given[value] = _given[unquote(value)] = name
    for word in filter(RANDOM_WORD.fullmatch, text.split()):
        _given.setdefault(word, BY_FORM)
    for name in TOKEN_VARIABLE.findall(text):
        _given[os.environ.get(name, "").strip()] = name


def is_surely_key(value: str, name: str) -> bool:
    """Say whether what was found could be nothing else, as a short `primary key` could."""
    return name == BY_FORM or bool(KEY_NAME.search(name) or LONG_RUN.search(value))


def known_keys(plain_words: bool = False) -> dict[str, str]:
    """Return the keys that were given, or are in the environment or its files, with their names."""
    variables = [*os.environ.items(), *_in_file(DOTENV)]
    with suppress(InputError):  # It is reported where a graph is loaded.
        given = project_variables(Path())
        variables += (
            _in_file(given) if isinstance(given, Path) else [(n, str(v)) for n, v in given.items()]
        )
    keys = dict(_given)
    for name, value in variables:
        if login := URL_PASSWORD.search(value):
            keys[login["value"]] = name
        elif KEY_NAME.search(name) or MAYBE_KEY_NAME.search(name):
            keys[value.strip()] = name
    return {
        value: name
        for value, name in keys.items()
        if looks_like_key(value)
        or (KEY_NAME.search(name) and len(value) >= (SHORTEST if plain_words else LONG))
    }


def _in_file(path: Path) -> list[tuple[str, str]]:
    with suppress(OSError):
        if path.is_file():  # A password manager's pipe of that name would block.
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                # `dotenv_values` would warn of a bad line each time that a record is stored.
                return [(one.key, one.value) for one in parse_stream(file) if one.key and one.value]
    return []


def mask_keys(text: str) -> str:
    """Mask the keys in a name or an error. A name is then the same whichever key it had."""
    masked = {place for match, _ in _matches(text) for place in range(*match.span("value"))}
    runs = groupby(enumerate(text), lambda pair: pair[0] in masked)
    text = "".join(MASK if is_key else "".join(char for _, char in run) for is_key, run in runs)
    return str(replaced(text, dict.fromkeys(known_keys(), MASK)))


def mask_command(words: Sequence[str], in_doubt: bool = False) -> str:
    """Join a command's words, with its keys masked. `in_doubt` masks `--key short` too."""
    names = [KEY_NAME, MAYBE_KEY_NAME] if in_doubt else [KEY_NAME]
    shown = []
    for before, word in zip(["", *words], words, strict=False):
        flag, equals, _ = word.partition("=")
        is_key = _is_key(before, word) or any(name.search(before.lstrip("-")) for name in names)
        is_named = any(name.search(flag.lstrip("-")) for name in names)
        if is_key and re.fullmatch(r"-[\w-]+", before) and word[:2] != "--":
            shown.append(MASK)
        elif equals and is_named and re.fullmatch(r"[\w-]+", flag):
            shown.append(f"{flag}={MASK}")
        elif RANDOM_WORD.fullmatch(word) and not find_keys(word):
            # It may be a commit and no key, so two arms that differ in it must stay apart.
            shown.append(f"hidden-{fingerprint(word)[:6]}")
        else:
            shown.append(mask_keys(word))
    return " ".join(
        word if word.endswith(MASK) and " " not in word else shlex.quote(word) for word in shown
    )


def hide_keys(data: Any, keys: Mapping[str, str]) -> Any:
    """Put each key's name in its place, throughout some JSON data."""
    return replaced(data, {value: f"[hidden {name}]" for value, name in keys.items()})


def restore_keys(data: Any) -> Any:
    """Undo `hide_keys`, for the keys that this process knows."""
    return replaced(data, {f"[hidden {name}]": value for value, name in known_keys().items()})


def replaced(data: Any, replacements: Mapping[str, str]) -> Any:
    """Replace texts throughout some JSON data, in its keys too."""
    if not replacements:
        return data
    if isinstance(data, dict):
        return dict(replaced(list(data.items()), replacements))
    if isinstance(data, list | tuple):
        return [replaced(item, replacements) for item in data]
    if isinstance(data, str):
        # The longest first, since one key may hold another.
        for old in sorted(replacements, key=len, reverse=True):
            data = data.replace(old, replacements[old])
    return data
