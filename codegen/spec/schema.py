"""The JSON Schema for editors. `python -m codegen.spec.schema` prints it."""

from __future__ import annotations

import json

from codegen.spec.keys import IGNORED_KEYS, KEYS, Json


def json_schema() -> Json:
    properties = {
        name: {"description": key.description, **key.schema}
        for name, key in KEYS.items()
    }
    for name in IGNORED_KEYS:
        properties[name] = {
            "description": "A key of native_functions.yaml: accepted and ignored.",
            "doNotSuggest": True,
        }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "opmill ops file",
        "type": "array",
        "minItems": 1,
        "items": {
            "type": "object",
            "properties": properties,
            "additionalProperties": False,
            "required": ["func"],
            "anyOf": [{"required": ["compute"]}, {"required": ["dispatch"]}],
            "dependencies": {
                "dispatch": ["sources"],
                "sources": ["dispatch"],
                "include_dirs": ["sources"],
                "flags": ["sources"],
            },
        },
    }


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
