"""Finds a node, proves that it answers, and builds a client on the connection."""

import os
import ssl
from collections.abc import Callable, Mapping
from typing import Any

from ._calls import definitions_of
from ._client import Client
from ._link import NoReply, parse_reply
from ._settings import Address, settings_for
from ._transport import NatsTransport, open_link, share
from ._values import encode, plain
from ._wire import ANY_NODE, check_id
from .calls import Language
from .errors import RollboxError, failure

_PROBE_TIMEOUT_MS = 25_000


async def _probe(transport: NatsTransport, url: str, project: str) -> None:
    """Any reply but `denied` will do: it shows that a node is there, and that the credential reaches it."""
    connection = transport.connection()
    answer = await connection.request(
        f"rollbox.v1.{project}.{ANY_NODE}.status", encode({}), _PROBE_TIMEOUT_MS
    )
    if not isinstance(answer, NoReply):
        reply = parse_reply(answer)
        if isinstance(reply, RollboxError) and reply.code == "denied":
            raise reply
        return
    if connection.failure:
        raise connection.failure
    if answer.reason == "denied":
        message = f'This credential has no access to project "{project}" ({answer.message}). Check project.'
        raise failure("denied", message)
    message = f'No Rollbox node answers at {url} ({answer.message}). Start one with "rollbox up".'
    raise failure("unavailable", message)


async def connect(
    url: str | None = None,
    *,
    token: str | None = None,
    user: str | None = None,
    password: str | None = None,
    creds_file: str | os.PathLike[str] | None = None,
    tls: bool | ssl.SSLContext = False,
    project: str | None = None,
    retry_for_ms: float = 600_000,
    caller: str | None = None,
    languages: Mapping[str, Language | Mapping[str, Any]] | None = None,
    on_progress: Callable[[str], object] | None = None,
) -> Client:
    """Connects to `url`; else to ROLLBOX_URL with ROLLBOX_TOKEN; else to the node in ROLLBOX_HOME.

    Fails at once if no node answers. After that, the client rides out restarts by itself.
    The default `project` is ROLLBOX_PROJECT, unless `token` is given; else the token's own; else "default".
    """
    if project is not None:
        check_id(project, "project")
    elif token is None and (named := os.environ.get("ROLLBOX_PROJECT")):
        project = check_id(named, "ROLLBOX_PROJECT")
    if not isinstance(retry_for_ms, int | float) or not retry_for_ms >= 0:
        raise failure("invalid", "Invalid retry_for_ms: must be a number from 0.")
    if caller is not None and (not isinstance(plain(caller, "caller"), str) or len(caller) > 256):
        raise failure("invalid", "Invalid caller: must be text of at most 256 characters.")
    if on_progress is not None and not callable(on_progress):
        raise failure("invalid", "Invalid on_progress: expected a function.")
    definitions = definitions_of(languages)
    settings = settings_for(url, token, user, password, creds_file, tls)
    project = project or (settings.login.project if settings.login else "default")
    address = Address(settings.url, url is None, project, retry_for_ms)
    link, transport = open_link(address, lambda: settings, caller, on_progress)
    try:
        await _probe(transport, settings.url, project)
    except BaseException:
        await link.close()
        raise
    share(link)
    return Client(link, definitions)
