"""The token of a project's credential: rbx1.PROJECT.ID.SECRET."""

import hashlib
import re
from dataclasses import dataclass, field

from ._wire import ID_PATTERN
from .errors import failure

_PREFIX = "rbx1."
_TOKEN = re.compile(rf"rbx1\.({ID_PATTERN.pattern})\.([0-9a-f]{{24}})\.([A-Za-z0-9_-]{{32,64}})")


@dataclass(frozen=True)
class Login:
    """To NATS, `id` is a user's name and `secret` its password."""

    project: str
    id: str
    secret: str = field(repr=False)

    @property
    def token(self) -> str:
        return f"{_PREFIX}{self.project}.{self.id}.{self.secret}"

    @property
    def inbox_prefix(self) -> str:
        return f"rollbox-as-inbox.v1.{self.id}"

    def subject(self, plain: str) -> str:
        """A request's subject, as the holder sends it."""
        return f"rollbox-as.v1.{self.id}{plain.removeprefix('rollbox.v1')}"


def parse_token(token: str | None) -> Login | None:
    """None for any other kind of token, such as the cluster's."""
    if not token or not token.startswith(_PREFIX):
        return None
    match = _TOKEN.fullmatch(token)
    if match and hashlib.sha256(match[3].encode()).hexdigest().startswith(match[2]):
        return Login(*match.groups())
    raise failure("denied", "The token is damaged or cut short. It should read rbx1.PROJECT.ID.SECRET.")
