"""The OS user that a job's programs run as, and the folders that they may enter.

Programs get their records through pipes, so they need no way into the agent's state folder.
"""

import ctypes
import os
import pwd
import secrets
import shutil
import subprocess
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Protocol

from ecmr.errors import BadRequestError
from ecmr_agent.engines.base import Work
from ecmr_agent.engines.embedded.config import RunAs

_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL = 47, 4
_JOB_PREFIX = "ecmr-job-"
_EMPTY = 'for folder; do chmod -R u+rwX "$folder"; find "$folder" -mindepth 1 -delete; done'


class Account(Protocol):
    def credentials(self) -> dict[str, Any]:
        """The arguments with which `Popen`, called next in this thread, starts as this user."""

    def variables(self, home: Path) -> dict[str, str]: ...

    def job_folder(self, work: Work) -> Path:
        """Where programs can read the job's side files."""

    def new_home(self, work: Work, attempt_folder: Path) -> Path:
        """An empty folder for one attempt's programs."""

    def lend(self, home: Path) -> AbstractContextManager[None]:
        """A context in which the folders in `home` belong to this user."""

    def share(self, pipes: Iterable[int]) -> None:
        """Lets programs open these again, as `> /dev/stderr` does."""

    def release(self, job_id: str) -> None: ...


class AgentAccount:
    """The agent's own user."""

    def credentials(self) -> dict[str, Any]:
        return {}

    def variables(self, home: Path) -> dict[str, str]:
        return {}

    def job_folder(self, work: Work) -> Path:
        return Path(work.job_folder)

    def new_home(self, work: Work, attempt_folder: Path) -> Path:
        return attempt_folder

    def lend(self, home: Path) -> AbstractContextManager[None]:
        return nullcontext()

    def share(self, pipes: Iterable[int]) -> None:
        pass

    def release(self, job_id: str) -> None:
        pass


class JobAccount:
    """Another user, who may pass through `folder` but not list it. Names in it are random."""

    def __init__(self, config: RunAs) -> None:
        try:
            self._user = user = pwd.getpwnam(config.user)
        except KeyError:
            raise BadRequestError(f"`run_as`: there is no user {config.user}") from None
        if user.pw_uid in (0, os.geteuid()):
            raise BadRequestError("`run_as` must name a user other than root and the agent's own")
        self._groups = os.getgrouplist(user.pw_name, user.pw_gid)
        self._folder = config.folder.resolve()
        self._lock = threading.Lock()
        self._jobs: dict[str, Path] = {}
        self._folder.mkdir(parents=True, exist_ok=True)
        if any(not entry.name.startswith(_JOB_PREFIX) for entry in self._folder.iterdir()):
            raise BadRequestError(f"`run_as`: {self._folder} holds other files; name a new folder")
        try:
            self._let_pass(self._folder)
            can_enter = self._shell('cd "$1"', self._folder)
            self._check_can_kill()
        except PermissionError:
            raise BadRequestError(
                f"to run jobs as {config.user}, the agent must own {self._folder} and have the "
                "capabilities CAP_SETUID, CAP_SETGID, CAP_CHOWN and CAP_KILL"
            ) from None
        if not can_enter:
            raise BadRequestError(f"`run_as`: {config.user} cannot reach {self._folder}")
        for left in self._folder.iterdir():
            self._remove_job(left)

    def credentials(self) -> dict[str, Any]:
        # A change between two ordinary users keeps ambient capabilities, with which the program
        # could change back. The thread keeps its own; only what it starts is without them.
        arguments = map(ctypes.c_ulong, (_PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0))
        if ctypes.CDLL(None, use_errno=True).prctl(_PR_CAP_AMBIENT, *arguments):
            raise OSError(ctypes.get_errno(), "cannot keep the agent's capabilities from a job")
        return {"user": self._user.pw_uid, "group": self._user.pw_gid, "extra_groups": self._groups}

    def variables(self, home: Path) -> dict[str, str]:
        return {"USER": self._user.pw_name, "LOGNAME": self._user.pw_name, "HOME": f"{home}/tmp"}

    def job_folder(self, work: Work) -> Path:
        with self._lock:
            if work.job_id not in self._jobs:
                (folder := self._folder / (_JOB_PREFIX + secrets.token_hex(16))).mkdir()
                self._let_pass(folder)
                self._jobs[work.job_id] = folder
            return self._jobs[work.job_id]

    def new_home(self, work: Work, attempt_folder: Path) -> Path:
        (home := self.job_folder(work) / f"task-{secrets.token_hex(8)}").mkdir()
        # It stays ours, or a program could put a link to our own folders in place of its own.
        self._let_pass(home)
        return home

    @contextmanager
    def lend(self, home: Path) -> Iterator[None]:
        try:
            for folder in home.iterdir():
                # The agent's group may pass: `Popen` enters the folder before it changes user.
                folder.chmod(0o710)
                os.chown(folder, self._user.pw_uid, os.getegid())
            yield
        finally:
            self._remove_home(home)

    def share(self, pipes: Iterable[int]) -> None:
        for pipe in pipes:
            os.fchown(pipe, self._user.pw_uid, -1)

    def release(self, job_id: str) -> None:
        with self._lock:
            folder = self._jobs.pop(job_id, None)
        if folder:
            self._remove_job(folder)

    def _let_pass(self, folder: Path) -> None:
        os.chown(folder, -1, self._user.pw_gid)
        folder.chmod(0o710)

    def _remove_job(self, folder: Path) -> None:
        for home in folder.glob("task-*"):
            self._remove_home(home)
        shutil.rmtree(folder, ignore_errors=True)

    def _remove_home(self, home: Path) -> None:
        """As the user, so that nothing a program left there is touched with the agent's rights."""
        self._shell(_EMPTY, *(folders := list(home.iterdir())))
        with suppress(OSError):
            for folder in (*folders, home):
                folder.rmdir()

    def _shell(self, script: str, *folders: Path) -> bool:
        command = ["/bin/sh", "-c", script, "sh", *map(str, folders)]
        env = {"PATH": os.defpath}
        done = subprocess.run(command, cwd="/", env=env, capture_output=True, **self.credentials())
        return done.returncode == 0

    def _check_can_kill(self) -> None:
        with subprocess.Popen(["/bin/sh"], stdin=subprocess.PIPE, **self.credentials()) as shell:
            shell.kill()
