"""Checks an OpenAPI document, and [what, schema, value] cases against it. Prints each misfit."""

import json
import sys

from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

with open(sys.argv[1], encoding="utf-8") as file:
    document, cases = json.load(file)
validate(document)
for what, schema, value in cases:
    validator = Draft202012Validator({"allOf": [schema], "components": document["components"]})
    for error in validator.iter_errors(value):
        print(f"{what}: {error.json_path}: {error.message}")
