"""Runs Hadoop's own client to submit a job. It exits as soon as YARN has the application."""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.sax.saxutils import escape

from ecmr.errors import BadRequestError, UnavailableError
from ecmr_agent.engines.hadoop.account import Account
from ecmr_agent.engines.hadoop.config import HadoopConfig
from ecmr_agent.engines.hadoop.reports import submission_error, unreachable_server
from ecmr_agent.stop import Stop

SUBMIT_SECONDS = 900
POLL_SECONDS = 0.05

_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|TZ|TMPDIR|KRB5_CONFIG|(JAVA|YARN|MAPRED|HADOOP(?!_PROXY_USER))_\w+"
)
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def configuration_file(properties: Mapping[str, str]) -> bytes:
    lines = []
    for name, value in properties.items():
        if _NOT_IN_XML.search(value):
            raise BadRequestError(
                f"{name} holds a control character, which no YARN job's settings can hold"
            )
        text = escape(value, {"\r": "&#13;"})
        lines.append(f"<property><name>{escape(name)}</name><value>{text}</value></property>")
    return "\n".join(["<configuration>", *lines, "</configuration>"]).encode()


class StreamingClient:
    def __init__(self, config: HadoopConfig, locks: Path) -> None:
        jar = config.streaming_jar
        self._command = config.command or ["hadoop" if jar else "mapred"]
        self._command = [*self._command, *(["jar", str(jar.absolute())] if jar else ["streaming"])]
        self._patience = config.timeout
        self._locks = locks
        locks.mkdir(parents=True, exist_ok=True)
        if not (program := shutil.which(self._command[0])):
            raise BadRequestError(
                f"the hadoop engine cannot find `{self._command[0]}`;"
                " put it on the agent's PATH or set the engine's `command`"
            )
        self._command[0] = os.path.abspath(program)
        if jar and not jar.is_file():
            raise BadRequestError(f"the engine's `streaming_jar`, {jar}, is not a file")

    @contextmanager
    def turn(self, job_tag: str, stop: Stop) -> Iterator[int]:
        """Waits until no client is submitting for the job, not even one that outlived its agent.

        Yields the lock, which a client holds with us until it exits.
        """
        with (self._locks / job_tag).open("w") as lock:
            deadline = time.monotonic() + SUBMIT_SECONDS
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() > deadline:
                    raise UnavailableError("an earlier Hadoop client of this job has not exited")
                stop.pause(POLL_SECONDS)
            yield lock.fileno()

    def has_had_turn(self, job_tag: str) -> bool:
        return (self._locks / job_tag).exists()

    def forget(self, job_tag: str) -> None:
        (self._locks / job_tag).unlink(missing_ok=True)

    def submit(
        self,
        properties: Mapping[str, str],
        options: Sequence[str],
        account: Account,
        folder: Path,
        lock: int,
        stop: Stop,
    ) -> None:
        """Whatever a user wrote is in `properties`, and so in a file: never among arguments."""
        (folder / "job.xml").write_bytes(configuration_file(properties))
        log = folder / "client.log"
        command = [*self._command, "-conf", "job.xml", *options, "-background"]
        with _started(command, account, log, lock) as process:
            self._await(process, log, stop)
        if process.returncode:
            raise submission_error(log.read_text(errors="replace"))

    def aggregated_stderr(
        self,
        account: Account,
        application: str,
        container: str,
        size: int,
        folder: Path,
        stop: Stop,
    ) -> bytes | None:
        """The end of a container's stderr, once YARN has moved it from its node to HDFS."""
        if not (yarn := shutil.which("yarn", path=os.path.dirname(self._command[0]))):
            return None
        command = [yarn, "logs", "-applicationId", application, "-containerId", container]
        command += ["-log_files", "stderr", "-size", str(-size)]
        deadline, log = time.monotonic() + self._patience, folder / "stderr.log"
        with _started(command, account, log) as process:
            while process.poll() is None and time.monotonic() < deadline:
                stop.pause(POLL_SECONDS)
        return None if process.returncode else log.read_bytes()

    def _await(self, process: subprocess.Popen[bytes], log: Path, stop: Stop) -> None:
        """Left alone, the client would try a stopped ResourceManager for 15 minutes."""
        started = time.monotonic()
        while process.poll() is None:
            stop.pause(POLL_SECONDS)
            waited = time.monotonic() - started
            if waited > self._patience:
                if server := unreachable_server(log.read_text(errors="replace")):
                    raise UnavailableError(
                        f"Hadoop's client reaches no ResourceManager or NameNode ({server})"
                    )
                stop.pause(1)
            if waited > SUBMIT_SECONDS:
                raise UnavailableError(f"Hadoop's client submitted nothing in {SUBMIT_SECONDS} s")


@contextmanager
def _started(
    command: Sequence[str], account: Account, log: Path, *held: int
) -> Iterator[subprocess.Popen[bytes]]:
    inherited = {name: os.environ[name] for name in os.environ if _INHERITED.fullmatch(name)}
    with log.open("wb") as file:
        process = subprocess.Popen(
            command,
            cwd=log.parent,
            env={**inherited, "LC_ALL": "C.UTF-8", **account.client_variables()},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            pass_fds=held,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
