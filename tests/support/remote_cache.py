"""Users with their own home and clone, who share results through a directory or an S3 server on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

from tests.support.waiting import wait_until

BUCKET_NAME = "results"


def build_s3_environment(port):
    """The credentials are dummies, and no variable lets a client ask any address but loopback."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy-access-key",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
        "NO_PROXY": "127.0.0.1",
    }


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_s3_server(log_path):
    """Yield the environment for a server that has one bucket, and that logs each request to `log_path`."""
    import botocore.config
    import botocore.session

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    environment = build_s3_environment(port)
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with (
        open(log_path, "wb") as log,
        subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log) as server,
    ):
        try:
            wait_until(lambda: is_listening(port))
            botocore.session.Session().create_client(
                "s3",
                region_name="us-east-1",
                endpoint_url=environment["AWS_ENDPOINT_URL"],
                aws_access_key_id="dummy",
                aws_secret_access_key="dummy",
                config=botocore.config.Config(proxies={}),
            ).create_bucket(Bucket=BUCKET_NAME)
            yield environment
        finally:
            server.kill()
