"""What a job's program can and cannot reach on a default agent, with namespaces and without."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from harness.cluster import ECMR, Cluster, processes_naming, wait_until
from harness.programs import arrivals, held_until

# As in Docker: the limit holds only inside this new namespace.
WITHOUT_NAMESPACES = [
    *("unshare", "--user", "--map-root-user", "sh", "-c"),
    *('echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"', "sh"),
]
WITHOUT_LANDLOCK = """
import ctypes, os, sys
library = ctypes.CDLL("libseccomp.so.2")
library.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(library.seccomp_init(0x7FFF0000))
library.seccomp_rule_add_array(rules, 0x50000 | 38, 444, 0, None)
library.seccomp_load(rules)
os.execv(sys.argv[1], sys.argv[1:])
"""
TRY_EACH = """
import json, os, socket, sys
def connect(family, address):
    socket.socket(family).connect(address)
for name, code in json.load(sys.stdin).items():
    try:
        exec(code)
        print(name)
    except OSError:
        pass
"""
ONCE = {"mapreduce.map.maxattempts": "1"}
HAS_NAMESPACES = not subprocess.run([*WITHOUT_NAMESPACES, "true"], capture_output=True).returncode


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """The sites `full` and `bare`. A folder on their PATH holds a data root and secrets."""
    with Cluster(home := tmp_path_factory.mktemp("sandbox")) as cluster:
        for name in ("gates", "lookup", "tools/bin", "tools/lib/data"):
            (home / name).mkdir(parents=True)
        (home / "lookup/table").write_text("text\n")
        for name in ("data/rows", "key", "module", "password"):
            (home / "tools/lib" / name).write_text("text\n")
        login = {"user": "ecmr", "password_file": str(home / "tools/lib/password")}
        gateway = {"namenodes": ["https://127.0.0.1:1/gateway"], "gateway": login}
        path = ["env", f"PATH={home}/tools/bin:{os.environ['PATH']}"]
        cluster.launchers = {"full": path, "bare": path + WITHOUT_NAMESPACES * HAS_NAMESPACES}
        for name in cluster.launchers:
            cluster.launchers[name] = [
                *cluster.launchers[name],
                "env",
                f"KRB5_KTNAME={home}/tools/lib/key",
            ]
            cluster.add_sites(
                name,
                data=[str(cluster.root(name)), str(home / "tools/lib/data")],
                transport={"peers": {"far": {"webhdfs": gateway}}},
                isolation={"read": str(home / "lookup"), "write": str(home / "gates")},
            )
        yield cluster


@pytest.fixture(params=["full", "bare"])
def site(request):
    return request.param


def output_of(cluster, site, mapper, text="", **fields):
    data = cluster.put({site: {"f": text.encode()}})
    run = cluster.run(input=data, mapper=mapper, reducers=0, conf=ONCE, **fields)
    return [line.decode().rstrip("\t") for line in run.lines]


def succeeding(cluster, site, **statements):
    """Returns the names of the Python statements that a mapper can carry out."""
    (cluster.home / "try.py").write_text(TRY_EACH)
    mapper, shipped = f"{sys.executable} try.py", {"files": ["try.py"], "folder": cluster.home}
    return set(output_of(cluster, site, mapper, json.dumps(statements), **shipped))


def test_a_program_reads_the_system_and_its_grants_and_no_data_or_state(sites, site):
    home, dataset = sites.home, f"kept-{site}"
    assert output_of(sites, site, "cat", "secret\n", output=dataset) == ["secret"]
    (part,) = (sites.root(site) / dataset).glob("part-*")
    files = {
        "system": "/etc/passwd",
        "own": "try.py",
        "installed": home / "tools/lib/module",
        "granted": home / "lookup/table",
        "dataset": part,
        "credential": sites.state(site) / "identity.json",
        "settings": home / f"{site}.yaml",
        "data_among_programs": home / "tools/lib/data/rows",
        "key_among_programs": home / "tools/lib/key",
        "password_among_programs": home / "tools/lib/password",
        "closed_in_etc": "/etc/shadow",
    }
    assert all(map(os.path.exists, list(files.values())[2:]))
    reading = {name: f"open('{path}')" for name, path in files.items()}
    assert succeeding(
        sites,
        site,
        **reading,
        link=f"os.link('{part}', 'linked')",
        truncate=f"os.truncate('{part}', 0)",
        write_read_grant=f"open('{home}/lookup/table', 'a')",
        write_shipped="open('try.py', 'a')",
        write_own="open('new', 'w'); os.rename('new', os.environ['TMPDIR'] + '/new')",
    ) == {"system", "own", "installed", "granted", "write_own"}


def test_a_program_has_no_network_unless_it_is_granted(sites, site):
    name = f"\0ecmr-test-{uuid.uuid4().hex}"
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_server(name, family=socket.AF_UNIX),
        # Not under /tmp, which namespaces hide anyway.
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        socket.create_server(path := f"{folder}/socket", family=socket.AF_UNIX),
    ):
        address = server.getsockname()
        tries = {
            "tcp": f"connect(socket.AF_INET, {address})",
            "udp": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {address})",
            "abstract": f"connect(socket.AF_UNIX, {name!r})",
            "named": f"connect(socket.AF_UNIX, {path!r})",
            "pair": "socket.socketpair()",
        }
        assert succeeding(sites, site, **tries) == {"pair"}
        sites.launchers[online := f"online-{site}"] = sites.launchers[site]
        sites.add_sites(online, isolation={"network": True})
        assert succeeding(sites, online, **tries) == {"pair", "tcp", "udp"}


def test_a_task_sees_nothing_of_another(sites, site):
    gate, mark = sites.home / "gates" / site, f"ecmr-test-{uuid.uuid4().hex}"
    leave = f"touch $TMPDIR/{mark} /tmp/{mark} /dev/shm/{mark}; echo $$ $PWD >{gate}-place"
    text = f"{leave}\nexec {held_until(gate, f'true {mark}')}\n"
    other = sites.run(input=sites.put({site: {"f": text.encode()}}), mapper="sh", conf=ONCE)
    wait_until(lambda: arrivals(gate))
    pid, folder = gate.with_name(f"{site}-place").read_text().split()
    agent = sites.processes[site].pid
    found = succeeding(
        sites,
        site,
        folder=f"open('{folder}/../tmp/{mark}')",
        tmp=f"open('/tmp/{mark}')",
        shm=f"open('/dev/shm/{mark}')",
        command=f"open('/proc/{pid}/cmdline')",
        signal=f"os.kill({pid}, 0)",
        agent_signal=f"os.kill({agent}, 0)",
        agent_variables=f"open('/proc/{agent}/environ')",
        own="open('/proc/self/status')",
    )
    gate.touch()
    assert other.lines == []
    assert found == {"own"}


def test_no_child_outlives_its_task_or_a_killed_agent(sites, site):
    gate = sites.home / "gates" / f"child-{site}"
    detach = (
        f"(setsid {held_until(gate)} >/dev/null 2>&1 &); until ls {gate}.*; do sleep 0.02; done"
    )
    assert len(output_of(sites, site, "sh", detach)) == 1
    assert processes_naming(gate) == []

    run = sites.run(input=sites.put({site: {"f": f"{detach}; sleep 600".encode()}}), mapper="sh")
    wait_until(lambda: arrivals(gate) == 2)
    sites.kill(site)
    wait_until(lambda: not processes_naming(gate) and not processes_naming(sites.state(site)))
    sites.client.cancel(run.id)
    sites.start(site)
    sites.await_online(site)


def test_usual_programs_work(sites, site):
    script = """
        python3 -c 'import json, ssl, tempfile; tempfile.TemporaryFile(); print("python")'
        timeout 0.01 sleep 600; echo timeout $?
        bash -c 'cat <(echo substituted) <<<x; cat <<<here'
    """
    expected = {"python", "timeout 124", "substituted", "here"}
    assert set(output_of(sites, site, "sh", script)) == expected
    data = sites.put({site: {"f": b"LongValueSum:k\t2\nLongValueSum:k\t3\n"}})
    assert sites.run(input=data, reducer="aggregate").lines == [b"k\t5"]


@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK")
def test_java_works(sites, site):
    source = 'class A { public static void main(String[] a) { System.out.println("java"); } }'
    assert output_of(sites, site, "sh", f"echo '{source}' >A.java; java A.java; true") == ["java"]


@pytest.mark.skipif(not HAS_NAMESPACES, reason="this machine gives no user namespaces")
def test_namespaces_give_a_task_its_own_shared_memory_and_tmp(sites):
    part = sites.home / "tools/lib/module"
    assert succeeding(
        sites,
        "full",
        pool="import multiprocessing as m; p = m.Pool(2); assert p.map(abs, [-1]) == [1]",
        tmp="open('/tmp/scratch', 'w')",
        chmod=f"os.chmod('{part}', 0o777)",
    ) == {"pool", "tmp"}
    data = sites.put({"full": dict.fromkeys("abc", b"echo $$\n")})
    assert len(set(sites.run(input=data, mapper="sh").lines)) == 3


@pytest.mark.skipif(not HAS_NAMESPACES, reason="this machine gives no user namespaces")
def test_no_supervisor_is_left_to_a_first_process_that_may_never_reap_it(sites):
    gate, agent = sites.home / "gates" / "reaped", sites.processes["full"].pid
    run = sites.run(input=sites.put({"full": {"f": b"x\n"}}), mapper=held_until(gate))
    wait_until(lambda: arrivals(gate))
    try:
        assert any(str(gate).encode() in command for command in commands_beneath(agent))
    finally:
        gate.touch()
    assert run.lines == [b"x\t"]


def commands_beneath(pid):
    with suppress(OSError):
        yield Path(f"/proc/{pid}/cmdline").read_bytes()
    for listed in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in listed.read_text().split():
                yield from commands_beneath(child)


def test_a_grant_gives_shared_memory_where_namespaces_do_not(sites):
    pool = "import multiprocessing as m; p = m.Pool(2); assert p.map(abs, [-1]) == [1]"
    assert succeeding(sites, "bare", pool=pool, tmp="open('/tmp/scratch', 'w')") == set()
    sites.launchers["sharing"] = sites.launchers["bare"]
    sites.add_sites("sharing", isolation={"write": "/dev/shm"})
    assert succeeding(sites, "sharing", pool=pool) == {"pool"}


def test_without_a_sandbox_the_agent_starts_only_if_told_to(own_cluster):
    own_cluster.launchers["old"] = [sys.executable, "-c", WITHOUT_LANDLOCK]
    with pytest.raises(AssertionError, match=r"gives no sandbox .* `isolation: none`"):
        own_cluster.add_sites("old")
    own_cluster.kill("old")
    own_cluster.add_sites("old", isolation="none").add_sites("new")
    said = own_cluster.cli("doctor").stdout.decode()
    assert " ".join(said.split()).count("isolation: none") == 1
    assert "Landlock" in said


def test_local_sites_need_no_sandbox(tmp_path):
    (tmp_path / "a/in").mkdir(parents=True)
    (tmp_path / "a/in/f").write_text("x\n")
    job = "streaming --site a=a -- -input in -output out -mapper cat"
    command = [sys.executable, "-c", WITHOUT_LANDLOCK, *ECMR, *job.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"x\t\n"), done.stderr
