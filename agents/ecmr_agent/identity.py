"""Who this agent is: made when it joins, and kept in its state folder."""

import secrets
from pathlib import Path

from pydantic import Field

from ecmr.errors import BadRequestError, ConflictError
from ecmr.files import write_private
from ecmr.model import Model
from ecmr.protocol import JoinToken


class Identity(Model):
    token: JoinToken
    credential: str = Field(repr=False)
    joined: bool = False

    def save(self, state: Path) -> None:
        write_private(state / "identity.json", self.model_dump_json().encode())


def load_identity(state: Path, token: JoinToken | None) -> Identity:
    """The stored identity, unless `token` is a new one. Its credential is stored before use."""
    path = state / "identity.json"
    stored = Identity.model_validate_json(path.read_bytes()) if path.exists() else None
    if stored and token in (None, stored.token):
        return stored
    if token is None:
        raise BadRequestError("this agent has not joined yet: give --join, from `ecmr site add`")
    if stored and stored.joined and stored.token.site != token.site:
        raise ConflictError(f"{state} belongs to site {stored.token.site}; use another --state")
    credential = stored.credential if stored else secrets.token_urlsafe(32)
    identity = Identity(token=token, credential=credential)
    if not (stored and stored.joined):
        identity.save(state)
    return identity
