"""The folder that a build copies from. Its links are resolved as if it were the root, so none leads out of it."""

import os
import posixpath
from collections.abc import Iterator
from itertools import count
from stat import S_ISDIR, S_ISLNK
from typing import NamedTuple

from .._digest import utf16_order
from .._limits import BUILD_ENTRIES
from .ignore import IgnoreRules, has_wildcard, path_pattern
from .refusal import Refusal

_LINKS_MAX = 40


class Found(NamedTuple):
    #: Relative to the context, and through no link. The context itself is "".
    path: str
    stats: os.stat_result


class Context:
    def __init__(self, root: str, rules: IgnoreRules) -> None:
        self._root = os.path.realpath(root)
        self._rules = rules

    def local(self, path: str) -> str:
        return os.path.join(self._root, path)

    def match(self, pattern: str) -> list[tuple[str, Found]]:
        """Sorted, each with the name it was asked for by. Only a pattern with a wildcard may match nothing."""
        if not pattern:
            raise Refusal("A source is empty.")
        names = [name for name in posixpath.normpath(pattern).split("/") if name not in ("", ".")]
        if names[:1] == [".."]:
            raise Refusal(f"{pattern} is outside the context. Use a context that holds it.")
        matches = [
            (posixpath.basename(path), found)
            for path in self._expand(names)
            if (found := self._resolve(path)) and self._is_visible(found)
        ]
        if matches or has_wildcard(pattern):
            return matches
        raise Refusal(self._why_missing("/".join(names)), "not-found")

    def walk(self, folder: str, seen: Iterator[int] | None = None) -> Iterator[Found]:
        """All below a folder that is not ignored, sorted, each folder before its content. Follows no link."""
        seen = seen or count(1)
        for name in self._names_in(folder):
            path = posixpath.join(folder, name)
            ignored = self._rules.ignores(path)
            if ignored and not self._rules.may_keep_below(path):
                continue
            if next(seen) > BUILD_ENTRIES:
                raise Refusal(f"A folder has over {BUILD_ENTRIES} files. Leave some out with .dockerignore.")
            found = Found(path, os.lstat(self.local(path)))
            # An ignored folder appears only for the sake of something in it.
            shown = not ignored
            if shown:
                yield found
            for below in self.walk(path, seen) if S_ISDIR(found.stats.st_mode) else ():
                if not shown:
                    yield found
                shown = True
                yield below

    def _names_in(self, folder: str) -> list[str]:
        names = os.listdir(self.local(folder))
        for name in names:
            readable = name.encode(errors="surrogateescape").decode(errors="replace")
            if readable != name and not self._rules.ignores(posixpath.join(folder, name)):
                raise Refusal(f"The name of {posixpath.join(folder, readable)} is not UTF-8. Rename it, or ignore it.")
        return sorted(names, key=utf16_order)

    def _expand(self, names: list[str]) -> list[str]:
        paths = [""]
        for name in names:
            paths = [posixpath.join(path, one) for path in paths for one in self._matching(path, name)]
        return paths

    def _matching(self, path: str, name: str) -> list[str]:
        if not has_wildcard(name):
            return [name]
        pattern, folder = path_pattern(name), self._resolve(path)
        inside = self._names_in(folder.path) if folder and S_ISDIR(folder.stats.st_mode) else []
        return list(filter(pattern.fullmatch, inside))

    def _stats(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(self.local(path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _is_link(self, path: str) -> bool:
        stats = self._stats(path)
        return stats is not None and S_ISLNK(stats.st_mode)

    def _resolve(self, wanted: str) -> Found | None:
        left, links = wanted.split("/"), 0
        walked: list[str] = []
        while left:
            name = left.pop(0)
            if name == "..":
                del walked[-1:]
            if name in ("", ".", ".."):
                continue
            path = "/".join([*walked, name])
            if not self._is_link(path):
                walked.append(name)
                continue
            if self._rules.ignores(path):
                return None
            links += 1
            if links > _LINKS_MAX:
                raise Refusal(f"{wanted} leads through too many links.")
            target = os.readlink(self.local(path))
            if target.startswith("/"):
                walked.clear()
            left[:0] = target.split("/")
        stats = self._stats("/".join(walked))
        return Found("/".join(walked), stats) if stats else None

    def _is_visible(self, found: Found) -> bool:
        return not self._rules.ignores(found.path) or (S_ISDIR(found.stats.st_mode) and any(self.walk(found.path)))

    def _why_missing(self, path: str) -> str:
        if self._rules.ignores(path) or self._resolve(path):
            return f"{path} is left out by {self._rules.file}."
        folder = self._resolve(posixpath.dirname(path))
        is_link = folder and self._is_link(posixpath.join(folder.path, posixpath.basename(path)))
        return f"{path} {'is a link to something that is' if is_link else 'is'} not in the context, {self._root}."
