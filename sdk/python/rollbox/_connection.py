"""One NATS connection on one event loop. Once made, it is made again for ever, unless its credential is revoked.

The NATS client's own reconnection is off: it would hold requests back and send them late, and it gives up for
good when a server that is starting refuses a good credential.
"""

import asyncio
import contextlib
import itertools
import secrets
from collections import deque
from urllib.parse import urlsplit

from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from ._link import Answer, NoReply, jitter
from ._settings import Settings
from .errors import RollboxError, failure

_CHECK_EVERY_S = 1
_CLOSE_WITHIN_S = 2
_REFUSAL_PAUSES_S = (0.01, 0.02, 0.04, 0.08, 0.16)


def _servers(url: str) -> list[str]:
    servers = [part if "://" in part else f"nats://{part}" for part in map(str.strip, url.split(","))]
    with contextlib.suppress(ValueError):
        if all(urlsplit(server).hostname and urlsplit(server).port != 0 for server in servers):
            return servers
    raise failure("invalid", f"Invalid url {url!r}: expected one like nats://host:4222.")


async def _hang_up(nats: Nats) -> None:
    # A connection that is broken already fails to close in many ways, and none of them matters.
    with contextlib.suppress(Exception):
        await asyncio.wait_for(nats.close(), _CLOSE_WITHIN_S)


class Connection:
    def __init__(self, settings: Settings, project: str, name: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._name = name
        self._login = settings.login
        prefix = settings.login.inbox_prefix if settings.login else f"rollbox-inbox.v1.{project}"
        self._inbox = f"{prefix}.{secrets.token_hex(12)}"
        self._numbers = itertools.count()
        #: By reply subject.
        self._in_flight: dict[str, tuple[str, asyncio.Future[Answer], asyncio.TimerHandle]] = {}
        self._outbox: deque[tuple[str, str, bytes]] = deque()
        self._stirred = asyncio.Event()
        #: Other servers of the cluster, each with the host name that its certificate should have.
        self._discovered: dict[str, str | None] = {}
        #: While set, every request gets this at once.
        self._refusal: NoReply | None = None
        self._closing = False
        #: Why the first try failed, if it did. There is no second.
        self.failure: RollboxError | None = None
        self.task = self._loop.create_task(self._keep_up(settings), name="rollbox connection")

    def request(self, subject: str, data: bytes, timeout_ms: float) -> asyncio.Future[Answer]:
        answer: asyncio.Future[Answer] = self._loop.create_future()
        if self._refusal:
            answer.set_result(self._refusal)
            return answer
        if self._login:
            subject = self._login.subject(subject)
        reply = f"{self._inbox}.{next(self._numbers)}"
        timer = self._loop.call_later(timeout_ms / 1000, self._settle, reply, NoReply("timeout", "timed out"))
        self._in_flight[reply] = subject, answer, timer
        self._outbox.append((subject, reply, data))
        self._stirred.set()
        return answer

    def close(self) -> None:
        self._closing = True
        self.task.cancel()

    def _settle(self, reply: str, result: Answer) -> None:
        if request := self._in_flight.pop(reply, None):
            _, answer, timer = request
            timer.cancel()
            if not answer.done():
                answer.set_result(result)

    def _refuse_all(self, refusal: NoReply) -> None:
        self._refusal = refusal
        self._outbox.clear()
        for reply in list(self._in_flight):
            self._settle(reply, refusal)

    async def _on_reply(self, message: Msg) -> None:
        unheard = message.headers and message.headers.get("Status") == "503"
        self._settle(
            message.subject, NoReply("no-responders", "none is listening") if unheard else message.data
        )

    async def _on_closed(self) -> None:
        self._stirred.set()

    async def _on_error(self, error: Exception) -> None:
        text = str(error).lower()
        if "permissions violation for subscription" in text:
            self._refuse_all(NoReply("denied", text))
        elif "permissions violation" in text:
            for reply, (subject, _, _) in list(self._in_flight.items()):
                if f'"{subject.lower()}"' in text:
                    self._settle(reply, NoReply("denied", text))

    async def _dial_one(self, settings: Settings, server: str) -> Nats:
        nats = Nats()
        host = self._discovered.get(server) or urlsplit(server).hostname
        try:
            await nats.connect(
                server,
                name=self._name,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=10,
                ping_interval=10,
                max_outstanding_pings=3,
                # With no bound, publishing never waits. Where it waits, it swallows a cancellation.
                pending_size=0,
                error_cb=self._on_error,
                closed_cb=self._on_closed,
                tls=settings.tls,
                tls_hostname=host,
                **settings.credential,
            )
            await nats.subscribe(f"{self._inbox}.*", cb=self._on_reply)
        except BaseException as error:
            cause = nats.last_error
            await _hang_up(nats)
            if isinstance(error, Exception) and isinstance(cause, OSError):
                raise cause from None
            raise
        return nats

    async def _dial(self, settings: Settings) -> Nats:
        """Whenever its credentials change, NATS refuses all who are still logging in. So one refusal proves nothing."""
        for pause_s in _REFUSAL_PAUSES_S:
            try:
                return await self._dial_each(settings)
            except RollboxError as error:
                if error.code != "denied":
                    raise
            await asyncio.sleep(pause_s)
        return await self._dial_each(settings)

    async def _dial_each(self, settings: Settings) -> Nats:
        servers = _servers(settings.url)
        problems = []
        for server in [*jitter.sample(servers, len(servers)), *self._discovered]:
            try:
                return await self._dial_one(settings, server)
            except ImportError as error:
                raise failure("invalid", f"{error}. For creds_file, install rollbox[creds].") from None
            except Exception as error:
                problems.append(str(error) or type(error).__name__)
        if any(
            word in problem.lower() for problem in problems for word in ("authorization", "authentication")
        ):
            advice = (
                "It was revoked, has expired, or is another cluster's."
                if settings.login
                else '"rollbox env" on the node prints the right one.'
            )
            raise failure("denied", f"{settings.url} refused the credential. {advice}")
        raise failure(
            "unavailable",
            f'Cannot connect to {settings.url} ({problems[0]}). Start a node with "rollbox up", or check the address.',
        )

    async def _serve(self, nats: Nats) -> None:
        """Sends requests until the connection breaks."""
        host = nats.connected_url.hostname if nats.connected_url else None
        try:
            while nats.is_connected and not self._closing:
                while self._outbox:
                    subject, reply, data = self._outbox.popleft()
                    await nats.publish(subject, data, reply)
                self._stirred.clear()
                # The NATS client does not call back if closing a broken socket fails.
                check = self._loop.call_later(_CHECK_EVERY_S, self._stirred.set)
                await self._stirred.wait()
                check.cancel()
        except Exception as error:
            self._refuse_all(NoReply("disconnected", str(error)))
        finally:
            self._refuse_all(NoReply("disconnected", "the connection to NATS broke"))
            for server in nats.discovered_servers:
                self._discovered.setdefault(server.geturl(), host)
            await _hang_up(nats)

    async def _keep_up(self, settings: Settings) -> None:
        try:
            nats = await self._dial(settings)
        except RollboxError as error:
            self.failure = error
            self._refuse_all(NoReply("denied" if error.code == "denied" else "disconnected", error.message))
            return
        await self._serve(nats)
        while not self._closing:
            await asyncio.sleep(jitter.uniform(0.2, 0.4))
            try:
                nats = await self._dial(settings)
            except RollboxError as error:
                if settings.login and error.code == "denied":
                    # The next request dials once more, and is denied if this was no passing refusal.
                    return
            else:
                self._refusal = None
                await self._serve(nats)
