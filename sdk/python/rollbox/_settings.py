"""Where the node is, and the credential for it."""

import json
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._token import Login, parse_token
from .errors import failure


@dataclass(frozen=True)
class Address:
    """All that a pickled handle knows of its connection. It holds no credential."""

    url: str
    #: The caller gave no `url`, so a copy looks for the node as `connect()` does, where it is unpickled.
    found: bool
    project: str
    retry_for_ms: float


@dataclass(frozen=True)
class Settings:
    url: str
    #: Options of the NATS client.
    credential: dict[str, Any] = field(repr=False)
    tls: ssl.SSLContext | None = None
    #: If the credential is a project's.
    login: Login | None = None


def _local_node() -> tuple[str, str | None]:
    home = Path(os.environ.get("ROLLBOX_HOME") or Path.home() / ".rollbox").absolute()
    path = home / "node.json"
    try:
        node = json.loads(path.read_bytes())
        return str(node["url"]), node.get("token")
    except FileNotFoundError:
        raise failure(
            "unavailable",
            f'No Rollbox node is running in {home}. Start one with "rollbox up", '
            'or set ROLLBOX_URL and ROLLBOX_TOKEN as "rollbox env" prints them.',
        ) from None
    except OSError as error:
        raise failure(
            "denied",
            f"Cannot read {path} ({error.strerror}). "
            'Run as the node\'s user, or set the variables that "rollbox env" prints.',
        ) from None
    except (ValueError, KeyError, TypeError):
        message = f'{path} is damaged. Remove it, then run "rollbox up" to write it again.'
        raise failure("invalid", message) from None


def locate(url: str | None) -> tuple[str, str | None]:
    """An address and its token. A token that was found goes only to the address that it was found with."""
    named = os.environ.get("ROLLBOX_URL")
    if url and url != named:
        return url, None
    token = os.environ.get("ROLLBOX_TOKEN")
    if named:
        return named, token
    local_url, local_token = _local_node()
    # Whoever sets a project's token does not mean to act as the operator.
    return local_url, token if parse_token(token) else local_token


def settings_for(
    url: str | None,
    token: str | None = None,
    user: str | None = None,
    password: str | None = None,
    creds_file: str | os.PathLike[str] | None = None,
    tls: bool | ssl.SSLContext = False,
) -> Settings:
    for name, value in {"url": url, "token": token, "user": user, "password": password}.items():
        if value is not None and (not isinstance(value, str) or not value):
            raise failure("invalid", f"Invalid {name} of connect: expected text that is not empty.")
    if not isinstance(tls, bool | ssl.SSLContext):
        raise failure("invalid", "Invalid tls of connect: expected True or an ssl.SSLContext.")
    if sum(map(bool, (token, user, creds_file))) > 1 or (password and not user):
        raise failure(
            "invalid", "Invalid options of connect: give token, or user and password, or creds_file."
        )
    url, found_token = locate(url)
    if "@" in url:
        raise failure(
            "invalid", "Invalid url: it holds a credential. Pass that as token, or user and password."
        )
    credential: dict[str, Any] = {"token": token or found_token}
    if user:
        credential = {"user": user, "password": password or ""}
    elif creds_file:
        if not os.access(creds_file, os.R_OK):
            raise failure("invalid", f"Cannot read creds_file {os.fspath(creds_file)}.")
        credential = {"user_credentials": os.path.abspath(creds_file)}
    login = parse_token(credential.get("token"))
    if login:
        credential = {"user": login.id, "password": login.secret}
    if isinstance(tls, ssl.SSLContext):
        return Settings(url, credential, tls, login)
    demanded = tls or url.lower().startswith("tls:")
    return Settings(url, credential, ssl.create_default_context() if demanded else None, login)
