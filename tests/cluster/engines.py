"""Real engines on the test's machines: a job server on the head, and a Python worker pool on each node."""

import json
import os
import re
import sys
import zipfile
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil

from tests.cluster.network import HEAD, NODES, PATIENCE, Node, is_listening, start, until

POOL_PORT, JOB_PORT = 50000, 8099
_POOL = "apache_beam.runners.worker.worker_pool_main"
_OPENED = ("java.lang", "java.lang.invoke", "java.net", "java.io", "java.nio", "java.util", "sun.nio.ch")
# The JVMs live for minutes and compute little, so the optimising compiler would only take CPU from the rest.
_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true"]
_JVM += ["-Dorg.slf4j.simpleLogger.showDateTime=true"]
_JVM += [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED]


def files_of(engine):
    return Path(os.environ["ENGINE_FILES"]).resolve() / engine


def java(engine, heap, main, *arguments):
    return ["java", f"-Xmx{heap}m", *_JVM, "-cp", f"{files_of(engine)}/*", main, *arguments]


def job_server_jar(folder, engine, main):
    """What Beam would download, but for its classes lying beside it."""
    paths = "".join(f"  {jar.as_uri()}\n" for jar in sorted(files_of(engine).glob("*.jar")))
    with zipfile.ZipFile(jar := folder / f"{engine}-job-server.jar", "w") as archive:
        archive.writestr(
            "META-INF/MANIFEST.MF", f"Manifest-Version: 1.0\nMain-Class: {main}\nClass-Path: \n{paths}"
        )
    return jar


class Cluster:
    """`flags` submit to the job server that stays; with `own_server_flags` the command starts its own."""

    def __init__(self, folder):
        self.folder = folder
        self.nodes = {name: Node(name, folder) for name in NODES}
        self._processes = {}

    def start(self):
        self.start_head()
        for node in self.nodes.values():
            self.start_node(node)
        self.await_nodes()
        until(lambda: is_listening("localhost", JOB_PORT), "the job server")

    def start_node(self, node):
        node.boot()
        self.start_pool(node, POOL_PORT)

    def start_pool(self, node, port, **variables):
        command = [sys.executable, "-m", _POOL, f"--service_port={port}"]
        node.start(f"pool-{port}", command, os.environ | variables)

    def await_nodes(self, port=POOL_PORT):
        until(lambda: all(is_listening(address, port) for address in NODES.values()), "the worker pools")

    def stop(self):
        for node in self.nodes.values():
            node.kill()
        for name in list(self._processes):
            self._stop(name)

    def _start(self, name, command):
        self._processes[name] = start(self.folder, name, command)

    def _stop(self, name):
        if process := self._processes.pop(name, None):
            for member in (*psutil.Process(process.pid).children(recursive=True), process):
                member.kill()
            process.wait()


class Flink(Cluster):
    """A job manager, and a task manager of one slot on each node."""

    _SERVER = "org.apache.beam.runners.flink.FlinkJobServerDriver"
    _SETTINGS = f"""
        jobmanager.rpc.address: {HEAD}
        jobmanager.rpc.port: 6123
        rest.address: {HEAD}
        classloader.resolve-order: parent-first
        heartbeat.interval: 1000
        cluster.registration.error-delay: 1000
        cluster.registration.max-timeout: 2000
        heartbeat.timeout: 90000
        pekko.ask.timeout: 90 s
        metrics.fetcher.update-interval: 100
        taskmanager.numberOfTaskSlots: 1
        taskmanager.cpu.cores: 1
        taskmanager.memory.task.heap.size: 384m
        taskmanager.memory.task.off-heap.size: 128m
        taskmanager.memory.framework.heap.size: 128m
        taskmanager.memory.framework.off-heap.size: 128m
        taskmanager.memory.managed.size: 256m
        taskmanager.memory.network.min: 128m
        taskmanager.memory.network.max: 128m
        taskmanager.network.sort-shuffle.min-buffers: 32
        taskmanager.memory.jvm-metaspace.size: 256m
        taskmanager.memory.jvm-overhead.min: 192m
        taskmanager.memory.jvm-overhead.max: 192m
    """

    def start_head(self):
        settings = f"{self._SETTINGS}io.tmp.dirs: {self.folder}\nweb.tmpdir: {self.folder}\n"
        (self.folder / "flink-conf.yaml").write_text("\n".join(map(str.strip, settings.splitlines())))
        self._start_job_manager()
        server = ["--flink-master=head:8081", f"--artifacts-dir={self.folder}", "--expansion-port=0"]
        self._start("job-server", java("flink", 512, self._SERVER, *server))
        jar = job_server_jar(self.folder, "flink", self._SERVER)
        common = ["--runner=FlinkRunner", "--flink_master=head:8081"]
        self.flags = [*common, f"--job_endpoint=localhost:{JOB_PORT}"]
        self.own_server_flags = [*common, f"--flink_job_server_jar={jar}"]
        self.own_server_flags += [f"--job_server_jvm_property={option}" for option in ("-Xmx512m", *_JVM)]

    def restart(self, *settings):
        """With these settings for the job manager. The job server stays."""
        for node in self.nodes.values():
            node.kill()
        self._stop("job-manager")
        self._start_job_manager(*settings)
        for node in self.nodes.values():
            self.start_node(node)

    def _start_job_manager(self, *settings):
        manager = "org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint"
        changes = [f"-D{setting}" for setting in settings]
        self._start("job-manager", java("flink", 512, manager, "--configDir", self.folder, *changes))

    def start_node(self, node):
        super().start_node(node)
        runner = "org.apache.flink.runtime.taskexecutor.TaskManagerRunner"
        place = ["--configDir", self.folder, "-D", f"taskmanager.host={node.name}"]
        node.start("task-manager", java("flink", 640, runner, *place))

    def await_nodes(self, port=POOL_PORT):
        super().await_nodes(port)
        until(lambda: is_listening(HEAD, 8081), "the job manager")
        until(self._is_idle, "two idle task managers")

    def hosts_of(self, step):
        """The nodes on which that step of the last job was given work."""
        job = max(self.ask("jobs/overview")["jobs"], key=lambda job: job["start-time"])["jid"]
        runs_it = re.compile(rf"MapPartition at \[\d+\][^)]*{step}").search
        vertices = [vertex["id"] for vertex in self.ask(f"jobs/{job}")["vertices"] if runs_it(vertex["name"])]
        return {
            task["host"].partition(":")[0]
            for vertex in vertices
            for task in self.ask(f"jobs/{job}/vertices/{vertex}")["subtasks"]
            if task["metrics"]["read-records"]
        }

    def ask(self, path):
        with urlopen(f"http://{HEAD}:8081/{path}", timeout=PATIENCE) as answer:
            return json.load(answer)

    def _is_idle(self):
        try:
            overview = self.ask("overview")
        except HTTPError:  # It listens before it is ready.
            return False
        return (overview["taskmanagers"], overview["slots-available"], overview["jobs-running"]) == (2, 2, 0)


class Spark(Cluster):
    """A standalone master, and a worker of one core on each node. The job server is Spark's driver."""

    _SERVER = "org.apache.beam.runners.spark.SparkJobServerDriver"
    _MASTER = "spark://head:7077"

    def start_head(self):
        (home := self.folder / "spark").mkdir()
        (home / "RELEASE").touch()
        (home / "jars").symlink_to(files_of("spark"))
        os.environ.update(SPARK_HOME=str(home), SPARK_SCALA_VERSION="2.12", SPARK_LOCAL_DIRS=str(home))
        self._start("master", java("spark", 256, "org.apache.spark.deploy.master.Master", "--host", "head"))
        settings = ["-Dspark.executor.memory=640m", "-Dspark.ui.enabled=false"]
        settings += [f"-Dspark.executor.extraJavaOptions={' '.join(_JVM)}"]
        settings += ["-Dspark.scheduler.minRegisteredResourcesRatio=1", "-Dspark.cores.max=2"]
        server = [
            f"--spark-master-url={self._MASTER}",
            f"--artifacts-dir={self.folder}",
            "--expansion-port=0",
        ]
        self._start("job-server", java("spark", 768, *settings, self._SERVER, *server))
        common = ["--runner=SparkRunner", f"--spark_master_url={self._MASTER}"]
        self.flags = [*common, f"--job_endpoint=localhost:{JOB_PORT}"]
        jar = job_server_jar(self.folder, "spark", self._SERVER)
        self.own_server_flags = [*common, f"--spark_job_server_jar={jar}"]
        self.own_server_flags += [
            f"--job_server_jvm_property={option}" for option in ("-Xmx768m", *_JVM, *settings)
        ]

    def start_node(self, node):
        super().start_node(node)
        size = ["--host", node.name, "--cores", 1, "--memory", "1g"]
        node.start("worker", java("spark", 256, "org.apache.spark.deploy.worker.Worker", *size, self._MASTER))


class Prism(Cluster):
    """Prism runs on one machine, so its pool is on the head."""

    def __init__(self, folder):
        super().__init__(folder)
        self.nodes = {}

    def start_head(self):
        prism = files_of("prism") / "prism"
        self._start("prism", [prism, f"--job_port={JOB_PORT}", "--serve_http=false"])
        self._start("pool", [sys.executable, "-m", _POOL, f"--service_port={POOL_PORT}"])
        self.flags = ["--runner=PrismRunner", f"--job_endpoint=localhost:{JOB_PORT}"]
        self.own_server_flags = ["--runner=PrismRunner", f"--prism_location={prism}"]

    def await_nodes(self, port=POOL_PORT):
        until(lambda: is_listening(HEAD, port), "the worker pool")
