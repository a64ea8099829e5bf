"""Hadoop's glob patterns: `*`, `?`, `[a-z]`, `[^a]`, `{a,b}` and backslash escapes."""

import fnmatch
import glob
import posixpath
import re
from collections.abc import Iterator

from ecmr.errors import BadRequestError, TooLargeError
from ecmr_agent.roots import Roots
from ecmr_agent.storage.base import Entry

MAX_ALTERNATIVES = 10_000
DRAFT_PREFIX = "_ecmr-"

_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_TOKEN = re.compile(r"\\.|\[[^\]]+\]|.", re.DOTALL)


def is_glob(pattern: str) -> bool:
    return any(token[0] in "*?[{" for token in _TOKEN.findall(pattern))


def split_pattern(pattern: str) -> tuple[str, str]:
    """The leading path that holds no wildcard, unescaped, and the rest."""
    names = pattern.split("/")
    fixed = next((index for index, name in enumerate(names) if is_glob(name)), len(names))
    leading = "/".join(names[:fixed]) or ("/" if pattern.startswith("/") else ".")
    return _ESCAPE.sub(r"\1", leading), "/".join(names[fixed:])


def matches(roots: Roots, folder: Entry, pattern: str) -> list[Entry]:
    """What `pattern` finds below `folder`, each once."""
    found: dict[str, Entry] = {}
    for alternative in _expand_braces(pattern):
        names = [name for name in alternative.split("/") if name]
        found |= {entry.path: entry for entry in _descend(roots, folder, names)}
    return [found[path] for path in sorted(found)]


def _descend(roots: Roots, entry: Entry, names: list[str]) -> Iterator[Entry]:
    if not names:
        yield entry
    elif entry.is_folder:
        for child in _children(roots, entry.path, names[0]):
            yield from _descend(roots, child, names[1:])


def _children(roots: Roots, folder: str, name: str) -> list[Entry]:
    if not is_glob(name):
        path = posixpath.normpath(posixpath.join(folder, _ESCAPE.sub(r"\1", name)))
        entry = roots.storage.stat(roots.confine(path))
        return [entry] if entry else []
    wanted = "".join(map(_as_fnmatch, _TOKEN.findall(name)))
    return [
        entry
        for entry in roots.storage.entries(roots.confine(folder))
        if fnmatch.fnmatchcase(entry.name, wanted) and not entry.name.startswith(DRAFT_PREFIX)
    ]


def _as_fnmatch(token: str) -> str:
    if token.startswith("\\"):
        return glob.escape(token[-1])
    return "[!" + token[2:] if token.startswith("[^") else token


def _expand_braces(pattern: str) -> list[str]:
    # Each open brace saves what came before it and the alternatives finished inside it.
    stack: list[tuple[list[str], list[str]]] = []
    current = [""]
    for token in _TOKEN.findall(pattern):
        if token == "{":
            stack.append((current, []))
            current = [""]
        elif token == "," and stack:
            stack[-1][1].extend(current)
            current = [""]
        elif token == "}" and stack:
            prefixes, finished = stack.pop()
            if len(prefixes) * (len(finished) + len(current)) > MAX_ALTERNATIVES:
                raise TooLargeError(f"a glob has more than {MAX_ALTERNATIVES} alternatives")
            current = [prefix + rest for prefix in prefixes for rest in finished + current]
        else:
            current = [text + token for text in current]
    if stack:
        raise BadRequestError(f"the glob {pattern} has an unclosed brace")
    return current
