"""Reads each dashboard into the models of Grafana's Foundation SDK, which are generated from its schemas.

The models drop the keys that they do not know, so a dashboard must come back whole. They do not check
values, so each is compared with its annotation here.
"""

import enum
import json
import sys
import typing
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard


def require_kept(given, kept, path):
    if isinstance(given, dict):
        for key, value in given.items():
            assert key in kept, f"{path}.{key} is not in the schema"
            require_kept(value, kept[key], f"{path}.{key}")
    elif isinstance(given, list):
        for index, (value, other) in enumerate(zip(given, kept, strict=True)):
            require_kept(value, other, f"{path}[{index}]")
    else:
        assert given == kept, path


def fits(value, annotation):
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Union:
        return any(fits(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if isinstance(annotation, enum.EnumType):
        return value in [member.value for member in annotation]
    return isinstance(value, (int, float) if annotation is float else origin or annotation)


def require_typed(model, path):
    if isinstance(model, list):
        for index, item in enumerate(model):
            require_typed(item, f"{path}[{index}]")
    elif hasattr(model, "to_json"):
        for name, annotation in typing.get_type_hints(type(model)).items():
            value = getattr(model, name)
            assert fits(value, annotation), f"{path}.{name} cannot be {value!r}"
            require_typed(value, f"{path}.{name}")


def check(given, name):
    model = Dashboard.from_json(given)
    require_kept(given, json.loads(JSONEncoder().encode(model)), name)
    require_typed(model, name)
    assert all(hasattr(panel.options, "to_json") for panel in model.panels), f"{name} has an unknown type of panel"


register_default_plugins()
files = sorted(Path(sys.argv[1]).glob("*.json"))
for file in files:
    check(json.loads(file.read_text()), file.name)
for right, wrong in [('"legendFormat"', '"legendFromat"'), ('"bottom"', '"below"'), ('"timeseries"', '"time"')]:
    try:
        check(json.loads(files[0].read_text().replace(right, wrong)), "spoilt")
    except AssertionError:
        continue
    sys.exit(f"the check lets {wrong} through")
print(len(files), "dashboards are valid")
