"""Reads `clickloop.toml` and the `CLICKLOOP_*` environment into a checked `Config`."""

import dataclasses
import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from clickloop.config import Config
from clickloop.duration import Duration, parse_duration
from clickloop.errors import ClickloopError
from clickloop.model_config import ModelConfig

PREFIX = "CLICKLOOP_"
FILE_VARIABLE = "CLICKLOOP_CONFIG"


def load_config(environ: Mapping[str, str] = os.environ) -> Config:
    """The file's settings, if there is a file, with the environment's on top."""
    path = Path(environ.get(FILE_VARIABLE) or "clickloop.toml")
    table: dict[str, Any] = {}
    if environ.get(FILE_VARIABLE) or path.exists():
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise ClickloopError(f"cannot read {path}: {error}") from None
    if isinstance(kafka := table.get("kafka"), dict) and isinstance(kafka.get("client"), dict):
        kafka["client"] = _dotted(kafka["client"])
    origins = {"": str(path)}
    for variable, text in sorted(environ.items()):
        if variable.startswith(PREFIX) and variable != FILE_VARIABLE:
            keys = variable.removeprefix(PREFIX).lower().split("__")
            _override(table, keys, text)
            origins |= {".".join(keys[: n + 1]): variable for n in range(len(keys))}
    config: Config = _section(Config, table, "", origins)
    return config


def _dotted(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Without quotes, TOML reads librdkafka's `sasl.username` as a table within a table."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = prefix + key
        flat |= _dotted(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


class _FromEnvironment(str):
    """Text whose type only its setting can tell."""


def _override(table: dict[str, Any], keys: list[str], text: str) -> None:
    if keys[:2] == ["kafka", "client"] and len(keys) == 3 and keys[2] != "log_level":
        keys[2] = keys[2].replace("_", ".")  # a variable's name cannot hold librdkafka's dots
    for key in keys[:-1]:
        if not isinstance(table.get(key), dict):
            table[key] = {}
        table = table[key]
    table[keys[-1]] = _FromEnvironment(text)


def _section(section: Any, table: Any, prefix: str, origins: dict[str, str]) -> Any:
    return section(**_settings(_types(section), table, prefix, origins))


def _types(section: Any) -> dict[str, Any]:
    types = {field.name: field.type for field in dataclasses.fields(section)}
    if section is ModelConfig:
        del types["backbone"]  # each model has its own
    return types


def _settings(
    types: Mapping[str, Any], table: Any, prefix: str, origins: dict[str, str]
) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ClickloopError(f"{origins['']}: [{prefix.rstrip('.')}] must be a table of settings")
    values = {}
    for key, value in table.items():
        name = prefix + key
        origin = origins.get(name, origins[""])
        if key not in types:
            close = difflib.get_close_matches(key, types, n=1)
            hint = f"did you mean {prefix}{close[0]}?" if close else f"known: {', '.join(types)}"
            raise ClickloopError(f"{origin}: unknown setting {name}; {hint}")
        if dataclasses.is_dataclass(types[key]):
            values[key] = _section(types[key], value, f"{name}.", origins)
            continue
        if name == "models" and isinstance(value, dict):
            known = _types(ModelConfig) | {"preset": str, "backbone": str}
            values[key] = {
                model: _settings(known, own, f"models.{model}.", origins)
                for model, own in value.items()
            }
            continue
        try:
            values[key] = _value(types[key], value)
        except ValueError as error:
            raise ClickloopError(f"{origin}: {name}: {error}") from None
    return values


def _value(kind: Any, value: Any) -> Any:
    if kind is Duration:
        return parse_duration(value)
    if kind is Path:
        return Path(_value(str, value)).expanduser()
    if isinstance(value, dict):
        value = {k: str(v) if isinstance(v, _FromEnvironment) else v for k, v in value.items()}
    elif isinstance(value, _FromEnvironment):
        value = str(value)
        if value.startswith(("[", "{")) and kind not in (str, str | None):
            value = tomllib.loads(f"value = {value}")["value"]
        elif getattr(kind, "__origin__", None) is tuple:
            value = [item.strip() for item in value.split(",") if item.strip()]
    return msgspec.convert(value, kind, strict=False)
