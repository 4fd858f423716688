"""`client.credentials`."""

import builtins
import secrets

from ._link import Link
from ._token import Login
from ._wire import check_id, fields, from_wire
from .credentials import CredentialInfo, IssuedCredential


class Credentials:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def issue(
        self,
        *,
        project: str | None = None,
        read_only: bool | None = None,
        expires_in_ms: float | None = None,
        label: str | None = None,
    ) -> IssuedCredential:
        """For the client's own project, or one below it. Returns once the token works."""
        secret = secrets.token_hex(24)
        request = fields(
            "credentials.issue",
            project=project,
            read_only=read_only,
            expires_in_ms=expires_in_ms,
            label=label,
        )
        issued = (await self._link.ask("credential-issue", {**request, "secret": secret}))["credential"]
        token = Login(issued["project"], issued["id"], secret).token
        return from_wire(IssuedCredential, {**issued, "token": token})

    async def list(self, *, project: str | None = None) -> builtins.list[CredentialInfo]:
        """Those in force, of a project and all below it, the oldest first."""
        request = fields("credentials.list", project=project)
        rows = await self._link.all_rows("credential-list", request, "credentials")
        return sorted((from_wire(CredentialInfo, row) for row in rows), key=lambda info: info.issued_at_ms)

    async def revoke(self, id: str) -> int:
        """Ends a credential and all that it issued, on open connections too. Gives how many those are."""
        return int(
            (await self._link.ask("credential-revoke", fields("credentials.revoke", id=id)))["revoked"]
        )

    async def revoke_all(self, project: str) -> int:
        """The same for every credential of a project, and of those below it."""
        request = {"project": check_id(project, "project")}
        return int((await self._link.ask("credential-revoke", request))["revoked"])

    async def self(self) -> CredentialInfo | None:
        """The credential of this client, or None if it is the operator."""
        credential = (await self._link.ask("credential-self", {})).get("credential")
        return from_wire(CredentialInfo, credential) if credential else None
