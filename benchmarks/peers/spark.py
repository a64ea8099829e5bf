"""The Spark peer: a standalone cluster with a worker at each site, which reads that site's disk."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from benchmarks import bed
from benchmarks.peers import tools
from benchmarks.peers.workload import BEST_SITE_TASKS, Run, Runner, Workload, at_once, timed
from deploy.testbed.handle import SITES

_CLASSES = "/opt/tools/classes.jsa"
_ENVIRONMENT = "export SPARK_HOME=/opt/tools SPARK_LOCAL_HOSTNAME=$HOSTNAME"
_JVM = f"{tools.JVM_OPTIONS} -XX:SharedArchiveFile={_CLASSES}"
_TUNING = {
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    "spark.io.compression.codec": "zstd",
    "spark.io.compression.zstd.level": 9,
    "spark.ui.enabled": "false",
    "spark.log.level": "WARN",
    "spark.network.timeout": "600s",
    # A map task reads the disk of the site where it runs, so it must wait for its own.
    "spark.locality.wait": "1h",
    "spark.scheduler.minRegisteredResourcesRatio": 1,
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "10min",
    "spark.cores.max": len(SITES) * BEST_SITE_TASKS,
    "spark.task.maxFailures": 1,
    "spark.driver.extraJavaOptions": _JVM,
    "spark.executor.extraJavaOptions": _JVM,
}


def _submit(master: str, jar: str, settings: Mapping[str, object], *arguments: str) -> str:
    command = ["/opt/tools/bin/spark-submit", "--master", master, "--class", "PipeJob"]
    command += [f"--conf={name}={value}" for name, value in {**_TUNING, **settings}.items()]
    return f"{_ENVIRONMENT}\n{shlex.join([*command, f'local:{jar}', *arguments])}"


def _archive_classes(testbed: bed.Bed, site: str, jar: str) -> None:
    """Those that a job loads, so that Spark's JVMs get the same head start as Hadoop's."""
    options = f"{tools.JVM_OPTIONS} -XX:ArchiveClassesAtExit={_CLASSES}"
    settings = {"spark.driver.extraJavaOptions": options}
    job = _submit("local", jar, settings, site, "1", "printf 'a\\tb\\n'", "cat")
    testbed.shell(site, f"[ ! -e {_CLASSES} ] || exit 0\n{job}")


def _start_daemon(testbed: bed.Bed, site: str, name: str, *arguments: str) -> None:
    daemon = f"org.apache.spark.deploy.{name.lower()}.{name}"
    ready = "elected leader" if name == "Master" else "Successfully registered"
    log = f"/var/log/spark-{name}.log"
    script = f"""
        {_ENVIRONMENT} SPARK_DAEMON_JAVA_OPTS='{_JVM}'
        /opt/tools/bin/spark-class {daemon} --host {site} {shlex.join(arguments)} &>{log} &
        echo $! >>/run/spark.pids
        until grep -qs '{ready}' {log}; do
            kill -0 $! || {{ cat {log}; exit 1; }}
            sleep 0.2
        done
    """
    testbed.shell(site, script)


def _run(testbed: bed.Bed, master: str, jar: str, workload: Workload) -> Run:
    job, best, output = workload.job, workload.best_site, bed.new_output()
    enter = f"cd {workload.scripts}"
    # The site's name, which is the task's one record, guards against a task that ran elsewhere.
    mapping = f'read site && [ "$site" = "$HOSTNAME" ] && {enter} && cat /data/{workload.name}/*'
    mapping += f" | {job['mapper']} | sort | {job['combiner']}"
    reducing = f"{enter} && sort | {job['reducer']} >$(mktemp /data/{output}/part-XXXXXX)"
    command = _submit(master, jar, {}, ",".join(SITES), str(BEST_SITE_TASKS), mapping, reducing)
    testbed.shell(best, f"mkdir /data/{output}")
    printed, seconds, sent = timed(testbed, lambda: testbed.shell(best, f"{command}; date +%s%3N"))
    ready, done, ended = (int(milliseconds) / 1000 for milliseconds in printed.split()[-3:])
    seconds -= ended - done  # The answer is there before Spark shuts down.
    digest = testbed.digest_at(best, output, hdfs=False)
    return Run(seconds, sent, digest, {"site": best, "seconds_once_ready": done - ready})


@contextmanager
def standalone(testbed: bed.Bed, workloads: Sequence[Workload]) -> Iterator[Sequence[Runner]]:
    """Over embedded sites."""
    site = workloads[0].best_site
    master = f"spark://{site}:7077"
    jar = tools.compiled(testbed, site, "PipeJob")
    _archive_classes(testbed, site, jar)
    for workload in workloads:
        workload.put_scripts(testbed, SITES)
    _start_daemon(testbed, site, "Master")
    options = ("--cores", str(BEST_SITE_TASKS), "--work-dir", "/var/tmp/spark", master)
    at_once(lambda own: _start_daemon(testbed, own, "Worker", *options))
    yield [partial(_run, testbed, master, jar)]
    at_once(lambda own: testbed.shell(own, "xargs kill -KILL </run/spark.pids"))
