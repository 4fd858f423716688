"""What `client.credentials` gives. docs/credentials.md gives the meaning of each field."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class CredentialInfo:
    id: str
    #: It opens this project, and all below it.
    project: str
    read_only: bool
    label: str
    #: A credential's id, or None for the operator.
    issued_by: str | None
    issued_at_ms: float
    expires_at_ms: float | None


@dataclass(frozen=True, slots=True)
class IssuedCredential(CredentialInfo):
    #: For `connect(token=...)` or ROLLBOX_TOKEN. It cannot be asked for again.
    token: str = field(repr=False)
