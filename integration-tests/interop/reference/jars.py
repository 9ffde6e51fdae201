"""Gets the Iceberg and Delta jars from Maven Central, and compiles the classes in java/ against them."""

import hashlib
import os
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pyspark

HERE = Path(__file__).resolve().parent
DIRECTORY = HERE.parents[2] / ".tools" / "jars"
REPOSITORY = os.environ.get("MAVEN_REPOSITORY", "https://repo.maven.apache.org/maven2")
SHA256 = {
    "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0": (
        "3123c3798af642dd537230923548e013ef41cc28b6626e5225808cf5670a0f82"
    ),
    "io.delta:delta-spark_4.1_2.13:4.4.1": "ef0e152d6f43a22a4fed7b65a1b7508cee1e20a70f7d301fb53c6a9225e1b979",
    "io.delta:delta-storage:4.4.1": "f585818d646cb3625b305270ec24f3e6f0b6ea63ed9bac1ae8f340f8faaeae8f",
    "io.delta:delta-kernel-api:4.4.1": "19c93b5e6740bb3001d3deca0b8c3fa5470197c520ffa36ffa58df98e91ae459",
    "io.delta:delta-kernel-defaults:4.4.1": "329995bbc9b2e5d74a9a7c9e968574c1e438bbb183aaf1b2c629a87ce8558fe2",
}


def fetch(coordinates):
    group, artifact, version = coordinates.split(":")
    jar = DIRECTORY / f"{artifact}-{version}.jar"
    if not jar.exists():
        url = f"{REPOSITORY}/{group.replace('.', '/')}/{artifact}/{version}/{jar.name}"
        with urllib.request.urlopen(url, timeout=120) as response:
            content = response.read()
        if hashlib.sha256(content).hexdigest() != SHA256[coordinates]:
            raise RuntimeError(f"{url} does not have the pinned checksum")
        DIRECTORY.mkdir(parents=True, exist_ok=True)
        partial = jar.with_suffix(".partial")
        partial.write_bytes(content)
        partial.rename(jar)
    return jar


def class_path(classes):
    """The jars and the directory `classes`, into which our own are compiled."""
    if not shutil.which("javac"):
        raise RuntimeError("these tests need a JDK, 17 or 21: apt-get install openjdk-17-jdk-headless")
    jars = [str(fetch(coordinates)) for coordinates in SHA256]
    libraries = os.pathsep.join([*jars, str(Path(pyspark.__file__).parent / "jars" / "*")])
    sources = sorted(HERE.glob("java/*.java"))
    quick_start = ["-proc:none", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC"]
    subprocess.run(["javac", *quick_start, "-cp", libraries, "-d", classes, *sources], check=True)
    return os.pathsep.join([*jars, str(classes)])
