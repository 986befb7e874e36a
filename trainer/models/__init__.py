"""The backbones. A file here with one subclass of `Model` is the backbone of the file's name."""

import difflib
import importlib
import pkgutil

import safetensors.torch

from clickloop.errors import ClickloopError
from clickloop.model_config import PRESETS
from trainer.blueprint import Blueprint
from trainer.manifest import Manifest, weights_file
from trainer.model import Model
from trainer.registry import Registry

BACKBONES = tuple(module.name for module in pkgutil.iter_modules(__path__))


def check_backbone(name: str) -> None:
    if name not in BACKBONES:
        known = sorted({*BACKBONES, *PRESETS})
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"known: {', '.join(known)}"
        raise ClickloopError(
            f"no model is called {name}; {hint} (a name of your own needs models.{name}.preset)"
        )


def build(blueprint: Blueprint) -> Model:
    check_backbone(name := blueprint.model.backbone)
    module = importlib.import_module(f"{__name__}.{name}")
    kinds = (value for value in vars(module).values() if isinstance(value, type))
    own = next(k for k in kinds if issubclass(k, Model) and k.__module__ == module.__name__)
    return own(blueprint)


def load(registry: Registry, manifest: Manifest, name: str) -> Model:
    model = build(manifest.blueprints[name])
    model.load(safetensors.torch.load(registry.file(manifest, weights_file(name))))
    return model
