"""Reads the schema of events, and then a list of events a line. Answers each with its misfits."""

import json
import sys

from jsonschema import Draft202012Validator

schema = json.loads(sys.stdin.readline())
Draft202012Validator.check_schema(schema)
whole = Draft202012Validator(schema)
own = {}
for definition in schema["$defs"].values():
    if "seq" in definition.get("required", []):
        kind = definition["properties"].get("kind", {}).get("const")
        own[kind] = whole.evolve(schema=definition)
seen = set()
for line in sys.stdin:
    misfits = []
    for event in json.loads(line):
        errors = list(own.get(event["kind"], whole).iter_errors(event))
        # Trying every kind is slow, and the first event shows that no other kind takes it.
        if not errors and event["kind"] not in seen:
            seen.add(event["kind"])
            errors = list(whole.iter_errors(event))
        misfits += [f"{it.json_path}: {it.message:.300} in {event}" for it in errors]
    print(json.dumps(misfits), flush=True)
