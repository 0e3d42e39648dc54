"""Real servers on loopback, started and stopped by the tests."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pyarrow import fs

START_WITHIN_S = 240


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen

    @contextmanager
    def frozen(self):
        """It accepts connections and answers none, as behind a network that has gone."""
        os.killpg(self.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(self.process.pid, signal.SIGCONT)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, within_s=START_WITHIN_S):
    deadline = time.monotonic() + within_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {within_s} s for {what}")
        time.sleep(0.1)


@contextmanager
def serving(command, port, folder, environment=None):
    """Runs the command in a process group of its own, from when its port is open until the block ends."""
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | (environment or {}),
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def listening():
        if process.poll() is not None:
            raise RuntimeError(f"{command} ended:\n{log.read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(listening, f"port {port}")
        yield Server(f"http://127.0.0.1:{port}", process)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def mlflow_server(folder):
    """A context manager. The server keeps its database and artifacts in `folder`, and has a model registry."""
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri=sqlite:///{folder}/mlflow.db", f"--artifacts-destination={folder}/artifacts"]
    environment = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # it would start several more processes
    }
    return serving(command, port, folder, environment)


@contextmanager
def s3_server(folder):
    """SeaweedFS with one bucket, `prostate`. Gives the environment that reaches it."""
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret"}
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    command = [
        "weed",
        "server",
        "-s3",
        "-ip=127.0.0.1",
        f"-dir={folder}",
        "-s3.port.iceberg=0",
        "-master.telemetry=false",
    ]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=50", *(f"-{name}={port}" for name, port in ports.items())]
    with serving(command, ports["s3.port"], folder, keys) as server:
        store = fs.S3FileSystem(
            access_key="test",
            secret_key="test-secret",
            endpoint_override=server.url,
            region="us-east-1",
            allow_bucket_creation=True,
        )
        store.create_dir("prostate")
        yield keys | {"AWS_ENDPOINT_URL": server.url, "AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
