"""The wildcards of COPY, which are Go's, and the rules of a .dockerignore, which start at the top."""

import posixpath
import re
from itertools import accumulate
from typing import NamedTuple

from .refusal import Refusal, at

_PIECE = re.compile(r"\*\*/|\*\*|\\.|\[(?:\\.|[^\]\\])+\]|.", re.S)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def _literal(piece: str) -> str:
    return f"\\U{ord(piece[-1]):08x}"


def _source_of(match: re.Match[str]) -> str:
    piece = match[0]
    if piece == "[":
        raise re.error("a class is not closed")
    if not piece.startswith("["):
        return _WILDCARDS.get(piece) or _literal(piece)
    negated = piece[1] == "^"
    members = re.findall(r"\\.|.", piece[1 + negated : -1], re.S)
    sources = (member if member == "-" else _literal(member) for member in members)
    return f"[{'^/' if negated else ''}{''.join(sources)}]"


def has_wildcard(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def path_pattern(pattern: str) -> re.Pattern[str]:
    """For `fullmatch`. Only `**` crosses a slash."""
    try:
        return re.compile(_PIECE.sub(_source_of, pattern), re.S)
    except re.error:
        raise Refusal(f'The pattern "{pattern}" is malformed. Write a "[" as "[[]".') from None


class _Rule(NamedTuple):
    pattern: re.Pattern[str]
    keeps: bool
    #: Its leading names that have no wildcard.
    stem: str


def _rule_of(line: str) -> _Rule:
    path = posixpath.normpath(line.removeprefix("!").strip()).strip("/")
    stem = re.sub(r"[^/]*[*?[\\].*", "", f"{path}/", count=1, flags=re.S)
    return _Rule(path_pattern(path), line.startswith("!"), stem)


class IgnoreRules:
    """Paths are relative to the context. Unlike in git, "!" reaches into an ignored folder."""

    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self._rules = []
        for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
            if not line.startswith("#") and line.strip():
                with at(f"{file}:{number}"):
                    self._rules.append(_rule_of(line.strip()))

    def ignores(self, path: str) -> bool:
        """The last rule that matches the path, or a folder above it, decides."""
        lineage = list(accumulate(path.split("/"), posixpath.join)) if path else []
        for rule in reversed(self._rules):
            if any(map(rule.pattern.fullmatch, lineage)):
                return not rule.keeps
        return False

    def may_keep_below(self, folder: str) -> bool:
        """False if an ignored folder need not be read."""
        below = f"{folder}/"
        return any(keeps and (stem.startswith(below) or below.startswith(stem)) for _, keeps, stem in self._rules)
