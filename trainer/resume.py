"""Finds the version that training goes on from."""

import logging

from clickloop.errors import ClickloopError
from trainer.manifest import Manifest
from trainer.orders import Orders
from trainer.registry import DamagedVersion, Registry

_log = logging.getLogger("clickloop")


def newest_sound(registry: Registry, orders: Orders) -> tuple[Manifest, dict[str, bytes]] | None:
    """With its files. What a rollback has abandoned is passed over, as is what is damaged."""
    versions, wanted = registry.versions(), None
    for version in reversed(versions):
        if wanted is not None and version > wanted:
            continue
        try:
            manifest = registry.manifest(version)
            if orders.abandons(manifest):
                continue
            wanted = manifest.parent
            return manifest, {name: registry.file(manifest, name) for name in manifest.checksums}
        except DamagedVersion as error:
            _log.warning("passing over version %d: %s", version, error)
    if versions:
        raise ClickloopError(f"every version in {registry.url} is damaged: move it away")
    return None
