"""Turns what `orch schema events` prints into the reference page of events."""

import json
import sys
from typing import Any

Schema = dict[str, Any]

HEAD = """# Events

<!-- ops/generate writes this page from the types in core/. -->

These are the events as `orch tail events --json`, `GET /v1/events`, webhooks and
[subscribers](../guides/subscribing.md) get them. `orch schema events` prints the same as a JSON Schema.
A later release may add kinds and fields.

Every event begins with these fields. A field that is marked with `?` below is left out when it has its default, or when
the event is older than the field.

| Field | Type | Meaning |
|---|---|---|
| `seq` | integer | Its position in the log, from 0 |
| `time` | time | When it was decided, in RFC 3339 |
| `kind` | string | One of the kinds on this page |
| `cause` | integer or null | The `seq` of the event that led to it |
| `actor` | string | Who caused it, as in `user:root`, `token:ci`, `host:a` or `orch:scheduler` |
| `namespace`, `job`, `host` | string or null | What it is about |
"""
FIXED = ("seq", "time", "kind", "cause", "actor", "namespace", "job", "host")
PLAIN = {
    "JobSpec": "[spec](api.md#submitting-a-job)",
    "Millis": "milliseconds",
    "Timestamp": "time",
    "Blob": "base64",
    "Hash": "hash",
}

root = json.load(sys.stdin)
definitions: dict[str, Schema] = root["$defs"]
used: set[str] = set()


def name_in(reference: Schema) -> str:
    return str(reference["$ref"]).rpartition("/")[2]


def prose(schema: Schema) -> str:
    return " ".join(schema.get("description", "").split()).replace("|", "\\|")


def type_of(schema: Schema) -> str:
    if "$ref" in schema:
        name = name_in(schema)
        if name in PLAIN:
            return PLAIN[name]
        if not definitions[name].keys() & {"properties", "oneOf", "enum"}:
            return type_of(definitions[name])
        used.add(name)
        return f"[{name}](#{name.lower()})"
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(type_of, choices))
    if words := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return ", ".join(f"`{word}`" for word in words)
    if isinstance(schema["type"], list):
        return " or ".join(type_of(schema | {"type": it}) for it in schema["type"])
    if schema["type"] == "null":
        return "null"
    if "prefixItems" in schema:
        return f"[{', '.join(map(type_of, schema['prefixItems']))}]"
    if schema["type"] == "array":
        return f"list of {type_of(schema['items'])}"
    if schema["type"] != "object":
        return str(schema["type"])
    if values := schema.get("additionalProperties"):
        return f"map of {type_of(values)}"
    fields = schema.get("properties", {}).items()
    return "{" + ", ".join(f"`{name}`: {type_of(it)}" for name, it in fields) + "}"


def section(title: str, schema: Schema, skipped: tuple[str, ...] = ()) -> str:
    rows = [
        f"| `{name}`{'' if name in schema.get('required', []) else '?'} "
        f"| {type_of(field)} | {prose(field)} |"
        for name, field in schema.get("properties", {}).items()
        if name not in skipped
    ]
    forms = [f"| {type_of(it)} | {prose(it)} |" for it in schema.get("oneOf", [])]
    parts = [
        f"### {title}",
        prose(schema),
        rows and "\n".join(["| Field | Type | Meaning |", "|---|---|---|", *rows]),
        forms and "\n".join(["| One of | Meaning |", "|---|---|", *forms]),
        "enum" in schema and f"One of {type_of(schema)}.",
    ]
    return "\n\n".join(str(part) for part in parts if part) + "\n"


print(HEAD, "## Kinds\n", sep="\n")
for event in (definitions[name_in(it)] for it in root["oneOf"]):
    if kind := event["properties"]["kind"].get("const"):
        print(section(f"`{kind}`", event, FIXED))
types: dict[str, str] = {}
while missing := used - types.keys():
    types |= {name: section(name, definitions[name]) for name in missing}
print("## Types\n", *(types[name] for name in sorted(types)), sep="\n", end="")
