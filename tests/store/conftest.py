import glob
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from ecmr_controller.store.database import Database, sqlite_url


class Postgres:
    """A server of its own, reached through a socket in its folder."""

    def __init__(self, programs, folder):
        self.programs, self.folder = programs, folder
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        self.run("initdb", "--no-sync", "-U", "ecmr", "-E", "UTF8", "--no-locale", "data")

    def run(self, program, *arguments):
        command = [self.programs / program, *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)

    def start(self):
        options = f"-k {self.folder} -c listen_addresses= -c fsync=off"
        self.run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def crash(self):
        self.run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def new_database(self):
        self.run("createdb", "-h", self.folder, "-U", "ecmr", name := f"d{uuid.uuid4().hex}")
        return f"postgresql://ecmr@/{name}?host={self.folder}"


@pytest.fixture(scope="session")
def postgres():
    pytest.importorskip("psycopg")
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]
    if not found[-1]:
        pytest.skip("needs PostgreSQL's server programs (Debian: postgresql)")
    # Not under pytest's folder, which the server's user cannot enter.
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(found[-1]).parent, folder)
        server.start()
        yield server
        server.crash()


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return sqlite_url(tmp_path)
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def database(url):
    database = Database(url)
    yield database
    database.close()
