"""Real Redis, Postgres and SeaweedFS on loopback.

`python -m tests.support.servers install` fetches whichever are missing into `.tools/`.
"""

import ctypes
import json
import os
import random
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import current_thread, main_thread

import psutil

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
# Each program's package on conda-forge and in Debian.
PACKAGES = {
    "redis-server": ("redis-server", "redis-server"),
    "initdb": ("postgresql", "postgresql"),
    "weed": ("seaweedfs", None),
    "helm": ("kubernetes-helm", None),
    "docker-compose": ("docker-compose", None),
    "actionlint": ("actionlint", None),
    "chromium": (None, "chromium"),
    "kotlinc": ("kotlin", None),
    "junit4.jar": (None, "junit4"),
    "json-android.jar": (None, "libandroid-json-org-java"),
}
IS_ROOT = os.geteuid() == 0
# SeaweedFS also listens this far above each port that it is given.
GRPC_OFFSET = 10_000
_PRCTL, _PR_SET_PDEATHSIG = getattr(ctypes.CDLL(None), "prctl", None), 1
_handed_out = set()


def find(program):
    if program.endswith(".jar"):
        return next(map(str, Path("/usr/share/java").glob(program)), None)
    folders = [os.environ["PATH"], TOOLS / "servers/bin", *sorted(Path("/usr/lib/postgresql").glob("*/bin"))]
    return shutil.which(program, path=os.pathsep.join(map(str, folders)))


def missing():
    return [program for program in PACKAGES if not find(program)]


def install():
    conda = [PACKAGES[program][0] for program in missing() if PACKAGES[program][0]]
    if conda and shutil.which("micromamba"):
        prefix = TOOLS / "servers"
        verb = "install" if (prefix / "conda-meta").is_dir() else "create"
        options = [
            "-y",
            "-q",
            "-r",
            TOOLS / "mamba",
            "-p",
            prefix,
            "--override-channels",
            "-c",
            "conda-forge",
        ]
        subprocess.run(["micromamba", verb, *options, *conda])
    debian = [PACKAGES[program][1] for program in missing() if PACKAGES[program][1]]
    if debian and IS_ROOT and shutil.which("apt-get"):
        subprocess.run(["apt-get", "update", "-q"])
        subprocess.run(
            ["apt-get", "install", "-qy", "--no-install-recommends", *debian],
            env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
        )
    if missing():
        sys.exit(f"can't install {', '.join(missing())}; put them or micromamba on PATH")


def free_port():
    """Below the range that the kernel hands out, so that it stays free while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(12_000, 22_000)
        with suppress(OSError), socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", port))
            second.bind(("127.0.0.1", port + GRPC_OFFSET))
            if port not in _handed_out:
                _handed_out.add(port)
                return port


def wait_for(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def _die_with_parent():
    """So that tests which are killed leave no server behind."""
    _PRCTL(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Process:
    """A program that can be killed and started again. Its output goes to `log`."""

    def __init__(self, command, log, env=None, **options):
        self.command, self.log, self.env, self._options = list(map(str, command)), log, env or {}, options
        self.popen = None

    def answers(self):
        return True

    def launch(self):
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command,
                env=os.environ | self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=_die_with_parent if _PRCTL and current_thread() is main_thread() else None,
                **self._options,
            )
        return self

    def _wait_until(self, condition):
        def met():
            assert self.popen.poll() is None, f"{self.command} ended:\n{self.output()[-3000:]}"
            return condition()

        wait_for(met, self.command)

    def wait_until_ready(self):
        self._wait_until(self.answers)
        return self

    def restart_while_spinning(self, listens):
        """SeaweedFS 4.12 to 4.20 can start in a busy loop that takes every core for good."""
        for _ in range(5):
            self._wait_until(listens)
            if psutil.Process(self.popen.pid).cpu_percent(1) < 15:
                return
            self.kill()
            self.launch()

    def start(self):
        return self.launch().wait_until_ready()

    def output(self):
        return self.log.read_text(errors="replace")

    def send(self, number):
        self.popen.send_signal(number)

    def kill(self):
        """Only this process, as a crash would."""
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        """This process and whatever it started."""
        if self.popen and self.popen.poll() is None:
            children = psutil.Process(self.popen.pid).children(recursive=True)
            self.kill()
            for child in children:
                with suppress(psutil.Error):
                    child.kill()


class Redis(Process):
    """Keeps nothing on disk, so it restarts empty."""

    def __init__(self, folder):
        port = free_port()
        self.url = f"redis://127.0.0.1:{port}"
        command = [find("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder]
        super().__init__(command, folder / "redis.log")

    def answers(self):
        import redis

        with suppress(redis.RedisError), redis.Redis.from_url(self.url) as client:
            return client.ping()


class Postgres(Process):
    def __init__(self, folder, fsync=False):
        self.port = free_port()
        programs, data = Path(find("initdb")).resolve().parent, folder / "postgres"
        # It refuses to run as root.
        options = {"cwd": folder} | ({"user": "nobody", "extra_groups": []} if IS_ROOT else {})
        data.mkdir(mode=0o700)
        if IS_ROOT:
            shutil.chown(data, "nobody")
        initdb = [
            programs / "initdb",
            "-D",
            data,
            "-U",
            "packhouse",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
        ]
        subprocess.run([*initdb, "--no-sync"], check=True, stdout=subprocess.DEVNULL, **options)
        command = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        command += [] if fsync else ["-F"]
        super().__init__(command, folder / "postgres.log", **options)

    def url(self, database):
        return f"postgresql://packhouse@127.0.0.1:{self.port}/{database}"

    def execute(self, statement, database="postgres"):
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True, connect_timeout=10) as connection:
            return connection.execute(statement).statusmessage

    def answers(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            return self.execute("SELECT 1")

    def kill(self):
        """No checkpoint is written, so the next start recovers as from a crash."""
        self.send(signal.SIGQUIT)
        self.popen.wait()


class SeaweedFS(Process):
    def __init__(self, folder):
        self.access_key, self.secret_key = "packhouse", secrets.token_hex(16)
        self._ports = {part: free_port() for part in ("master", "volume", "filer", "s3")}
        self.port = self._ports["s3"]
        self.url = f"http://127.0.0.1:{self.port}"
        data = folder / "seaweedfs"
        data.mkdir()
        login = {"accessKey": self.access_key, "secretKey": self.secret_key}
        identity = {"name": "app", "credentials": [login], "actions": ["Admin", "Read", "Write", "List"]}
        (data / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            *(
                find("weed"),
                f"-logdir={data}",
                "server",
                f"-dir={data}",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
            ),
            *(f"-{part}.port={port}" for part, port in self._ports.items()),
            *(
                "-s3",
                "-s3.port.iceberg=0",
                "-s3.iam=false",
                f"-s3.config={data}/s3.json",
            ),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=1024"),
            *("-volume.max=200", "-volume.preStopSeconds=0", "-volume.minFreeSpace=100MiB"),
        ]
        keys = ("SIGNING_KEY", "FILER_SIGNING_KEY", "FILER_SIGNING_READ_KEY")
        env = {f"WEED_JWT_{key}": secrets.token_hex(16) for key in keys}
        super().__init__(
            command, folder / "seaweedfs.log", env | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}, cwd=data
        )

    def wait_until_ready(self):
        """It listens 15 s before it can write, so a restart is far cheaper before that."""
        self.restart_while_spinning(self._listens)
        return super().wait_until_ready()

    def _listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=3):
            return True

    def stop(self):
        super().stop()
        # It puts these here whatever TMPDIR says.
        for part, port in self._ports.items():
            Path(f"/tmp/seaweedfs-{part}-grpc-{port + GRPC_OFFSET}.sock").unlink(missing_ok=True)

    def client(self):
        import boto3
        from botocore.config import Config

        return boto3.session.Session().client(
            "s3",
            endpoint_url=self.url,
            region_name="us-east-1",
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            config=Config(retries={"total_max_attempts": 1}, read_timeout=3, s3={"addressing_style": "path"}),
        )

    def answers(self):
        from botocore.exceptions import BotoCoreError, ClientError

        with suppress(BotoCoreError, ClientError):
            client = self.client()
            with suppress(ClientError):
                client.create_bucket(Bucket="ready")
            return all(client.put_object(Bucket="ready", Key=key, Body=bytes(4096)) for key in "ab")


class Servers:
    """All three, for a `with` block. Without `fsync`, Postgres outlasts a kill but not a power cut."""

    def __init__(self, fsync=False):
        self._fsync = fsync

    def __enter__(self):
        absent = [program for program in ("redis-server", "initdb", "weed") if not find(program)]
        assert not absent, f"{', '.join(absent)} not found; run `python -m tests.support.servers install`"
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        # Not pytest's folder, which Postgres's user can't enter.
        self.folder = Path(tempfile.mkdtemp(prefix="packhouse-servers-"))
        self.folder.chmod(0o755)
        self._started, self._fleets = [], 0
        try:
            for kind in (SeaweedFS, Redis, partial(Postgres, fsync=self._fsync)):
                self._started.append(kind(self.folder).launch())
            self.s3, self.redis, self.postgres = (server.wait_until_ready() for server in self._started)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for server in self._started:
            server.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def new_fleet(self):
        """The settings of a fleet with an empty database of its own. `packhouse migrate` makes its bucket."""
        self._fleets += 1
        name = f"fleet{self._fleets}"
        self.postgres.execute(f"CREATE DATABASE {name}")
        return {
            "PACKHOUSE_DATABASE_URL": self.postgres.url(name),
            "PACKHOUSE_REDIS_URL": f"{self.redis.url}/{self._fleets % 16}",
            "PACKHOUSE_S3_BUCKET": name,
            "PACKHOUSE_S3_ENDPOINT_URL": self.s3.url,
            "PACKHOUSE_S3_ACCESS_KEY": self.s3.access_key,
            "PACKHOUSE_S3_SECRET_KEY": self.s3.secret_key,
            "AWS_EC2_METADATA_DISABLED": "true",
        }


if __name__ == "__main__":
    if sys.argv[1:] != ["install"]:
        sys.exit(__doc__)
    install()
