"""Real stores and a real catalog, as child processes on loopback. `make test-tools` installs them."""

import base64
import json
import os
import re
import shutil
import socket
import subprocess
import urllib.request
from pathlib import Path

import botocore.config
import botocore.session
from azure.storage.blob import BlobServiceClient

from testkit.cli import CHECKOUT, clean_environment
from testkit.s3 import ACCESS_KEY, REGION, SECRET_KEY, aws_environment
from testkit.server import wait_until

TOOLS = CHECKOUT / ".tools"
NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(name):
    found = shutil.which(name, path=f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}")
    assert found, f"{name} is missing: run `make test-tools`"
    return found


def _files(directory):
    return [(path.relative_to(directory).as_posix(), path) for path in directory.rglob("*") if path.is_file()]


class Service:
    """Keeps its files and its log in `directory`."""

    def _start(self, directory, command, env, announcement):
        """Returns the first group of `announcement`, once the output matches it."""
        log = Path(directory) / "log"
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command, cwd=directory, env=clean_environment(env), stdout=output, stderr=subprocess.STDOUT
            )

        def announced():
            assert self.process.poll() is None, log.read_text()
            return re.search(announcement, log.read_text())

        try:
            return wait_until(announced, f"{command[0]} to start")[1]
        except BaseException:
            self.close()
            raise

    def close(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Minio(Service):
    def __init__(self, directory):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        command = [program("minio"), "server", "--address", address, "--certs-dir", "certs", "data"]
        settings = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
        keys = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
        self.url = self._start(directory, command, settings | keys, r"API: (http://\S+)\s")
        self.env = aws_environment(self.url)
        self.client = self._client("s3")

    def _client(self, service):
        config = botocore.config.Config(proxies={}, defaults_mode="legacy")
        return botocore.session.Session().create_client(
            service,
            REGION,
            endpoint_url=self.url,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=config,
        )

    def upload(self, directory, bucket):
        """Makes a bucket of a directory."""
        self.client.create_bucket(Bucket=bucket)
        for key, path in _files(directory):
            self.client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes())

    def temporary_credentials(self, bucket):
        """From STS: AccessKeyId, SecretAccessKey and SessionToken, good for reading one bucket."""
        resources = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
        statement = {"Effect": "Allow", "Action": ["s3:GetObject", "s3:ListBucket"], "Resource": resources}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        role = "arn:aws:iam::000000000000:role/reader"
        return self._client("sts").assume_role(RoleArn=role, RoleSessionName="test", Policy=policy)["Credentials"]


class Azurite(Service):
    ACCOUNT = "testaccount"
    KEY = base64.b64encode(b"test-account-key").decode()

    def __init__(self, directory):
        flags = ["--blobHost", "127.0.0.1", "--blobPort", "0", "--inMemoryPersistence", "--silent"]
        command = [program("node"), program("azurite-blob"), *flags, "--disableTelemetry", "--skipApiVersionCheck"]
        accounts = {"AZURITE_ACCOUNTS": f"{self.ACCOUNT}:{self.KEY}"}
        self.url = self._start(directory, command, accounts, r"listens on (http://\S+)\s") + f"/{self.ACCOUNT}"
        self.env = {
            "AZURE_STORAGE_ENDPOINT": self.url,
            "AZURE_STORAGE_ACCOUNT_NAME": self.ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": self.KEY,
        }

    def upload(self, directory, container):
        """Makes a container of a directory."""
        credential = {"account_name": self.ACCOUNT, "account_key": self.KEY}
        with BlobServiceClient(self.url, credential, use_env_settings=False) as client:
            blobs = client.create_container(container)
            for key, path in _files(directory):
                blobs.upload_blob(key, path.read_bytes())


class RestFixture(Service):
    """Apache Iceberg's REST fixture over SQLite. It reads tables from `store_url`, and vends its own `credentials`."""

    def __init__(self, directory, store_url, credentials):
        jars = TOOLS / "jars" / "rest-catalog"
        assert jars.is_dir(), f"{jars} is missing: run `make test-tools`"
        launcher = CHECKOUT / "integration-tests" / "stores" / "rest-catalog" / "LoopbackCatalog.java"
        subprocess.run([program("javac"), "-cp", f"{jars}/*", "-d", directory, launcher], check=True)
        properties = {
            "type": "jdbc",
            "uri": "jdbc:sqlite:catalog.db",
            "jdbc.schema-version": "V1",
            "warehouse": "s3://unused",
            "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
            "include-credentials": "true",
            "client.region": REGION,
            "s3.endpoint": store_url,
            "s3.path-style-access": "true",
            "s3.access-key-id": credentials["AccessKeyId"],
            "s3.secret-access-key": credentials["SecretAccessKey"],
            "s3.session-token": credentials["SessionToken"],
        }
        java = [
            program("java"),
            "-XX:TieredStopAtLevel=1",
            "-cp",
            f"{jars}/*:.",
            "org.apache.iceberg.rest.LoopbackCatalog",
        ]
        command = [*java, *(f"{key}={value}" for key, value in properties.items())]
        self.url = self._start(directory, command, {"AWS_EC2_METADATA_DISABLED": "true"}, r"listening on (\S+)\n")

    def post(self, path, body):
        request = urllib.request.Request(
            f"{self.url}/v1/{path}", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with NO_PROXY.open(request, timeout=60) as response:
            return json.load(response)
