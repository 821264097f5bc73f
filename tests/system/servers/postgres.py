"""PostgreSQL."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.system.servers.fetch import program
from tests.system.servers.process import Process, free_port


class Postgres(Process):
    def __init__(self):
        # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
        self._folder = folder = Path(tempfile.mkdtemp(prefix="steadyrun-postgres-"))
        self._numbers = itertools.count(1)
        self.port = free_port()
        programs, options = program("postgres").parent, {"cwd": folder}
        if os.geteuid() == 0:
            options["user"] = "nobody"
            shutil.chown(folder, "nobody")
            if subprocess.run(["test", "-x", programs / "postgres"], **options).returncode:
                # Nor can it enter this checkout. A copy would still look for its files here.
                programs = program("postgres", home=folder).parent
        create = [programs / "initdb", "-D", "data", "-U", "steadyrun", "-A", "trust", "-E", "UTF8"]
        create += ["--no-locale", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, timeout=300, **options)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port]
        command += ["-k", folder, "-F"]
        super().__init__(command, folder / "postgres.log", self._accepts, **options)

    def url(self, database="postgres"):
        return f"postgresql://steadyrun@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True, connect_timeout=30) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def stop(self, how=signal.SIGINT, grace=30):
        """SIGTERM would wait for every client to leave."""
        return super().stop(how, grace)

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def _accepts(self):
        try:
            psycopg.connect(self.url(), connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True
