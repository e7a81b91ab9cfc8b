"""Follows jobs, attempts and hosts. Usage: read_model.py [SNAPSHOT] < EVENTS"""

import json
import sys
from pathlib import Path
from typing import Any

Row = dict[str, Any]
start: Row = {"seq": -1, "jobs": [], "attempts": [], "hosts": []}
if sys.argv[1:]:
    start = json.loads(Path(sys.argv[1]).read_bytes())
jobs = {(row["namespace"], row["job"]): row for row in start["jobs"]}
attempts = {row["attempt"]: row for row in start["attempts"]}
hosts = {row["host"]: row for row in start["hosts"]}

for event in map(json.loads, sys.stdin):
    kind, job = event["kind"], (event["namespace"], event["job"])
    if event["seq"] <= start["seq"]:
        continue
    if kind == "job_submitted":
        jobs.setdefault(job, {}).update(event)
    elif "phase" in event:
        jobs[job]["phase"] = event["phase"]
    elif "state" in event and "attempt" in event:
        attempts[event["attempt"]] = event
    elif "state" in event and kind.startswith("host_"):
        hosts[event["host"]] = event
    elif kind in ("job_retired", "job_purged"):
        jobs.pop(job, None)
    elif kind == "host_removed":
        del hosts[event["host"]]

tables = {"jobs": jobs, "attempts": attempts, "hosts": hosts}
print(json.dumps({name: list(rows.values()) for name, rows in tables.items()}))
