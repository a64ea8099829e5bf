"""Every request passes here first: who is calling, and how much may they send?

This runs before any body is read, so a caller without a token costs no memory.
"""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ecmr.api import MAX_FILE_BYTES, Role
from ecmr.errors import ConflictError, ForbiddenError
from ecmr.model import KIB, MIB
from ecmr.protocol import PROTOCOL_VERSION
from ecmr_controller.services import Services
from ecmr_controller.tokens import User

MAX_USER_BYTES = 2 * MIB
MAX_AGENT_BYTES = 256 * MIB
MAX_JOIN_BYTES = 4 * KIB
JOIN_PATH = "/v1/agent/join"


@dataclass(frozen=True)
class Agent:
    site: str


class Gate:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app = app
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith("/v1/"):
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        scope["caller"] = caller = self._caller(headers.get("authorization", ""))
        limit, received = _body_limit(caller, scope["path"]), 0
        too_large = f"the request is larger than the limit of {limit:,.0f} bytes"
        length = headers.get("content-length", "0")
        if caller is None and scope["path"] != JOIN_PATH:
            detail = {"detail": "the token is missing, unknown, revoked or expired"}
            return await JSONResponse(detail, 401, {"www-authenticate": "Bearer"})(
                scope, receive, send
            )
        if length.isdecimal() and int(length) > limit:
            return await JSONResponse({"detail": too_large}, 413)(scope, receive, send)

        async def limited() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise HTTPException(413, too_large)
            return message

        return await self._app(scope, limited, send)

    def _caller(self, authorization: str) -> User | Agent | None:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer":
            return None
        site = self._services.sites.site_with(secret)
        return Agent(site) if site else self._services.tokens.user_with(secret)


def _body_limit(caller: User | Agent | None, path: str) -> float:
    if isinstance(caller, Agent):
        return float("inf") if path.endswith("/content") else MAX_AGENT_BYTES
    if caller is None:
        return MAX_JOIN_BYTES
    return MAX_FILE_BYTES if path == "/v1/files" else MAX_USER_BYTES


class _Requires:
    def __init__(self, role: Role) -> None:
        self._role = role

    async def __call__(
        self, request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]
    ) -> User:
        user, ranks = request.scope["caller"], list(Role)
        if not isinstance(user, User):
            raise ForbiddenError("a site's credential cannot be used as a user's token")
        if ranks.index(user.role) < ranks.index(self._role):
            raise ForbiddenError(f"this needs the role {self._role}, and the token has {user.role}")
        return user


def check_protocol(request: Request, site: str) -> None:
    if (version := request.headers.get("ecmr-protocol")) != str(PROTOCOL_VERSION):
        raise ConflictError(
            f"site {site} speaks protocol {version}, and the controller {PROTOCOL_VERSION}; "
            "install the same version of ECMR on both"
        )


async def _calling_site(request: Request) -> str:
    if not isinstance(agent := request.scope["caller"], Agent):
        raise ForbiddenError("only a site's agent may call this")
    check_protocol(request, agent.site)
    return agent.site


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Viewer = Annotated[User, Depends(_Requires(Role.VIEWER))]
Submitter = Annotated[User, Depends(_Requires(Role.SUBMITTER))]
Admin = Annotated[User, Depends(_Requires(Role.ADMIN))]
CallingSite = Annotated[str, Depends(_calling_site)]
Controller = Annotated[Services, Depends(_services)]
