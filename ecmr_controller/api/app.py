"""The FastAPI application, and the schedule that runs beside it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.requests import ClientDisconnect

from ecmr.api import Problem
from ecmr.documents import describe_problems
from ecmr.errors import EcmrError
from ecmr.serving import error_response
from ecmr_controller.api import admin, agents, datasets, jobs
from ecmr_controller.api.gate import Gate
from ecmr_controller.services import Services


def create_app(services: Services, scheduler: AsyncIOScheduler) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        scheduler.start()
        yield
        scheduler.shutdown(wait=False)

    app = FastAPI(
        title="ECMR",
        summary="One MapReduce job over data in several data centres.",
        version=version("ecmr"),
        lifespan=lifespan,
        redoc_url=None,
        responses={"4XX": {"model": Problem}, 503: {"model": Problem}},
    )
    app.state.services = services
    app.add_middleware(Gate, services=services)
    app.add_exception_handler(EcmrError, error_response)
    app.add_exception_handler(RequestValidationError, _invalid_request)
    app.add_exception_handler(ClientDisconnect, lambda request, error: Response(status_code=400))
    for module in (agents, jobs, datasets, admin):
        app.include_router(module.router, prefix="/v1")
    return app


def _invalid_request(_: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    problems = ({**problem, "loc": problem["loc"][1:]} for problem in error.errors())
    detail = describe_problems(problems).encode(errors="replace").decode()
    return JSONResponse({"detail": detail}, 422)
