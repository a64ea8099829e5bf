#!/usr/bin/env python3
"""`systemctl enable --now UNIT`, for containers, which have no systemd.

It gives the service the user, capabilities, umask, environment and state folder that its unit
names. It applies none of the unit's sandboxing, and restarts nothing.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path


def assignments(text):
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line and line[0] != "#")


_, verb, when, name = sys.argv
assert (verb, when) == ("enable", "--now")
unit = assignments(Path(f"/etc/systemd/system/{name}.service").read_text())
user, state = unit["User"], Path("/var/lib", unit["StateDirectory"])
state.mkdir(int(unit["StateDirectoryMode"], 8), exist_ok=True)
shutil.chown(state, user, user)
env = {"PATH": os.defpath} | assignments(unit.get("Environment", ""))
if (file := Path(unit["EnvironmentFile"].removeprefix("-"))).exists():
    env |= assignments(file.read_text())
granted = unit.get("AmbientCapabilities", "").lower().replace("cap_", "+").split()
capabilities = ",".join(["-all", *granted])
subprocess.Popen(
    [
        *("setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "--no-new-privs"),
        *(f"--{kind}={capabilities}" for kind in ("inh-caps", "ambient-caps", "bounding-set")),
        *unit["ExecStart"].split(),
    ],
    cwd="/",
    env=env,
    umask=int(unit["UMask"], 8),
    start_new_session=True,
    stdin=subprocess.DEVNULL,
    stdout=os.open(f"/tmp/{name}.log", os.O_CREAT | os.O_WRONLY | os.O_APPEND),
    stderr=subprocess.STDOUT,
)
