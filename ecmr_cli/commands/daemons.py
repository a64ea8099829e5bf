"""`controller` and `agent`."""

import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from typer import Option

from ecmr.documents import read_document, validated
from ecmr.model import Model

app = typer.Typer()

M = TypeVar("M", bound=Model)

ConfigFile = Annotated[
    Path | None, Option("--config", metavar="FILE", help="Settings in YAML; options override them.")
]
State = Annotated[Path | None, Option(metavar="DIR", help="Where it keeps its own files.")]
Listen = Annotated[str | None, Option(metavar="HOST:PORT")]
Advertise = Annotated[
    str | None, Option(metavar="HOST:PORT", help="The address that others use, if it differs.")
]
UntilStdinCloses = Annotated[bool, Option("--until-stdin-closes", hidden=True)]


@app.command()
def controller(
    state: State = None,
    listen: Listen = None,
    advertise: Advertise = None,
    database: Annotated[
        str | None,
        Option(metavar="URL", envvar="ECMR_DATABASE", help="PostgreSQL, in place of SQLite."),
    ] = None,
    config: ConfigFile = None,
    until_stdin_closes: UntilStdinCloses = False,
) -> None:
    """Run the controller. Its first start writes DIR/admin.yaml."""
    from ecmr_controller.config import ControllerConfig
    from ecmr_controller.controller import Controller

    settings = _settings(
        ControllerConfig, config, state=state, listen=listen, advertise=advertise, database=database
    )
    _become_daemon(until_stdin_closes)
    Controller(settings).run()


@app.command()
def agent(
    join: Annotated[
        str | None,
        Option(metavar="TOKEN", help="From `ecmr site add`, or `-` to read it from stdin."),
    ] = None,
    state: State = None,
    data: Annotated[
        list[str] | None, Option(metavar="ROOT", help="A folder that jobs may use. Repeatable.")
    ] = None,
    listen: Listen = None,
    advertise: Advertise = None,
    export: Annotated[
        list[str] | None,
        Option(
            metavar="LEVEL[:SITE]",
            help="What may leave this site: `none` (the default), `partials` or `raw`. Repeatable.",
        ),
    ] = None,
    config: ConfigFile = None,
    until_stdin_closes: UntilStdinCloses = False,
) -> None:
    """Run a site's agent."""
    from ecmr.protocol import JoinToken
    from ecmr_agent.agent import Agent
    from ecmr_agent.config import AgentConfig

    settings = _settings(
        AgentConfig,
        config,
        state=state,
        data=data,
        listen=listen,
        advertise=advertise,
        export=export,
    )
    token = sys.stdin.readline() if join == "-" else join
    _become_daemon(until_stdin_closes)
    Agent(settings, None if token is None else JoinToken.decode(token)).run()


def _settings(model: type[M], file: Path | None, **options: object) -> M:
    given = {name: value for name, value in options.items() if value}
    return validated(model, (read_document(file) if file else {}) | given, file or "the options")


def _become_daemon(until_stdin_closes: bool) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    for package in ("ecmr_controller", "ecmr_agent"):
        logging.getLogger(package).setLevel(logging.INFO)
    # A pass that is still running when the next is due is no fault.
    logging.getLogger("apscheduler.scheduler").setLevel(logging.ERROR)
    # All state is on disk at all times, so a signal may end the process without waiting for work.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    if until_stdin_closes:
        threading.Thread(target=_exit_with_stdin, daemon=True).start()


def _exit_with_stdin() -> None:
    while os.read(0, 4096):
        pass
    os._exit(0)
