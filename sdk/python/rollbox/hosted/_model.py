"""Asking a model server that may be gone for hours."""

import http.client
import json
import random
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import Any

#: What a server, or a proxy before it, says while the model is busy, loading or away.
_AWAY = {408, 429, 502, 503, 504}
#: A server that is dying answers 500 too, but not for long.
_INTERNAL_ERRORS_MAX = 3
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.2, 10


class ModelError(Exception):
    """The model server answered, and waiting will not change its answer."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def _exchange(request: urllib.request.Request, timeout_s: float) -> tuple[int, bytes]:
    try:
        with urllib.request.urlopen(request, timeout=timeout_s) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.code, refusal.read()


def post(
    url: str, body: object, *, headers: Mapping[str, str] | None = None, timeout_ms: float = 600_000
) -> Any:
    """Posts JSON and gives the JSON reply. While the server is away, it waits and asks again, without end.

    `timeout_ms` is the silence after which one try is given up. It blocks: an async loop needs `asyncio.to_thread`.
    """
    if not url.startswith(("http://", "https://")):
        raise ValueError(f"Invalid url {url!r}: expected one like http://host:8000/v1/chat/completions.")
    all_headers = {"Content-Type": "application/json", **(headers or {})}
    request = urllib.request.Request(url, json.dumps(body).encode(), all_headers)
    pause_s, internal_errors, last_problem = _FIRST_PAUSE_S, 0, None
    while True:
        try:
            status, reply = _exchange(request, timeout_ms / 1000)
        except http.client.InvalidURL:
            raise
        except (OSError, http.client.HTTPException) as error:
            problem, internal_errors = str(error) or type(error).__name__, 0
        else:
            if status < 300:
                return json.loads(reply)
            problem = f"HTTP {status}"
            internal_errors = internal_errors + 1 if status == 500 else 0
            if status not in _AWAY and not 0 < internal_errors <= _INTERNAL_ERRORS_MAX:
                raise ModelError(f"{url} answered {status}: {reply[:2000].decode(errors='replace')}", status)
        if problem != last_problem:
            print(f"Waiting for {url} ({problem}).", file=sys.stderr, flush=True)
        last_problem = problem
        time.sleep(pause_s * random.uniform(0.5, 1))
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
