"""A real S3 server (MinIO) on loopback."""

import contextlib
import os
import socket
import ssl
import subprocess
import time
import urllib.request
from dataclasses import dataclass

import boto3

from tests.support.needs import tool

CREDENTIALS = {"AWS_ACCESS_KEY_ID": "evalrun", "AWS_SECRET_ACCESS_KEY": "evalrun-test"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until_served(url, process, seconds=120, context=None):
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5, context=context):
            return
        time.sleep(0.1)
    raise RuntimeError(f"{url} did not come up (exit code {process.poll()})")


@dataclass
class S3Server:
    url: str

    def client(self):
        return boto3.client(
            "s3",
            endpoint_url=self.url,
            region_name="us-east-1",
            **{name.lower(): value for name, value in CREDENTIALS.items()},
        )


@contextlib.contextmanager
def minio(folder, port=None, certificates=None):
    address = f"127.0.0.1:{port or free_port()}"
    environment = os.environ | {
        "MINIO_ROOT_USER": CREDENTIALS["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": CREDENTIALS["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_BROWSER": "off",
    }
    command = [tool("minio/bin/minio", "minio"), "server", "--quiet", "--address", address, folder]
    url, context = f"http://{address}", None
    if certificates:
        command += ["--certs-dir", certificates]
        url, context = f"https://{address}", ssl.create_default_context(cafile=certificates / "public.crt")
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until_served(f"{url}/minio/health/cluster", process, context=context)
            yield S3Server(url)
        finally:
            process.kill()
