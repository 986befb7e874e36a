"""Chooses the version that the report explains, and the examples that it is explained on."""

import logging
from dataclasses import dataclass

import msgspec
import torch

from clickloop.errors import ClickloopError, require
from trainer.explain import Explanation, explain
from trainer.manifest import SAMPLE, Manifest
from trainer.models import load
from trainer.registry import Registry
from trainer.sample import Sample


@dataclass
class Explained:
    version: int
    unseen: bool  # whether the examples came after it
    models: dict[str, Explanation]


def explain_version(registry: Registry, version: int | None) -> Explained | None:
    """By default the one before the newest, which has not learned the newest's last examples."""
    if version is not None:
        require(version in registry.kept(), f"{registry.url} has no weights of version {version}")
        return _explain(registry, registry.manifest(version))
    try:
        kept = registry.kept()
        return _explain(registry, registry.manifest(kept[-2:][0])) if kept else None
    except ClickloopError as error:
        logging.getLogger("clickloop").warning("the report explains no version: %s", error)
        return None


def _explain(registry: Registry, manifest: Manifest) -> Explained:
    torch.set_num_threads(1)
    later = (
        registry.manifest(version) for version in registry.kept() if version > manifest.version
    )
    source = next(
        (m for m in later if m.parent == manifest.version and _alike(m, manifest)), manifest
    )
    sample = msgspec.msgpack.decode(registry.file(source, SAMPLE), type=Sample)
    models = {name: explain(load(registry, manifest, name), sample) for name in manifest.blueprints}
    return Explained(manifest.version, source is not manifest, models)


def _alike(first: Manifest, second: Manifest) -> bool:
    return len({b.all_fields for m in (first, second) for b in m.blueprints.values()}) == 1
