"""A model's settings, and the names that stand for some of them."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from clickloop.errors import require

Aggregation = Literal["pooling", "self", "interactive"]
AuxiliaryKind = Literal["contextual", "clicked", "unclicked"]
AUXILIARY: tuple[AuxiliaryKind, ...] = get_args(AuxiliaryKind)


@dataclass(frozen=True)
class ModelConfig:
    backbone: str = "dnn"
    embedding: int = 10
    rows: int = 2**21  # of the embedding table, which ids are hashed into
    layers: tuple[int, ...] = (256, 128)
    attention: int = 128  # hidden units of DSTN's and HCNet's attention
    cross_layers: int = 3  # DCN
    aggregation: Aggregation = "interactive"  # DSTN: or "pooling" or "self"
    auxiliary: tuple[AuxiliaryKind, ...] = AUXILIARY
    orders: tuple[int, ...] = ()  # HCNet's crosses, as in [2, 3]; memonet has [2]
    codewords: int = 2**20  # of each order's codebook
    hashes: int = 2
    restoring: Literal["lmr", "amr"] = "lmr"  # or "amr"
    shrinking: Literal["sps", "gas", "las"] = "gas"  # or "sps" or "las"
    key_fields: int = 0  # cross only this many fields with the rest; 0: all
    key_ranking: Literal["fnr", "far"] = "fnr"  # or "far"

    def __post_init__(self) -> None:
        limits = {"rows": 2**31 - 1, "codewords": 2**31 - 1, "attention": 16_384}
        for name, most in (limits | {"embedding": 1024, "hashes": 64, "cross_layers": 32}).items():
            require(1 <= getattr(self, name) <= most, f"model.{name} must be from 1 to {most:,}")
        require(
            all(1 <= width <= 16_384 for width in self.layers),
            "model.layers must each be from 1 to 16,384",
        )
        require(all(2 <= order <= 8 for order in self.orders), "model.orders must be from 2 to 8")
        for name in ("orders", "auxiliary"):
            listed = getattr(self, name)
            require(len(set(listed)) == len(listed), f"model.{name} lists something twice")
        if self.key_fields and self.orders:
            least = max(self.orders) - 1
            require(self.key_fields >= least, f"model.key_fields must be 0, or at least {least}")
            require(
                self.key_ranking == "fnr" or (self.shrinking == "gas" and 2 in self.orders),
                'model.key_ranking = "far" needs shrinking = "gas", and 2 among the orders',
            )

    def in_use(self) -> "ModelConfig":
        """With the defaults for all that has no effect, so that it is not taken for a change."""
        unused = ["cross_layers"] * (self.backbone != "dcn")
        unused += ["aggregation", "auxiliary"] * (self.backbone != "dstn")
        unused += ["codewords", "hashes", "restoring", "shrinking", "key_fields"] * (
            not self.orders
        )
        unused += ["key_ranking"] * (not (self.orders and self.key_fields))
        unused += ["attention"] * (self.backbone != "dstn" and not self.orders)
        unused += ["layers"] * (self.backbone in ("lr", "fm"))
        return replace(self, **{name: getattr(ModelConfig, name) for name in unused})


_MEMONET: dict[str, Any] = {"backbone": "dnn", "orders": (2,)}
_MEMONET_PAPER = _MEMONET | {"layers": (400, 400, 400), "embedding": 10, "codewords": 1_000_000}

PRESETS: dict[str, dict[str, Any]] = {
    "dstn_pooling": {"backbone": "dstn", "aggregation": "pooling"},
    "dstn_self": {"backbone": "dstn", "aggregation": "self"},
    "dstn_hcnet": {"backbone": "dstn", "orders": (2,)},
    "dstn_paper": {"backbone": "dstn", "embedding": 10, "layers": (512, 256), "attention": 128},
    "memonet": _MEMONET,
    "memonet_criteo": _MEMONET_PAPER | {"hashes": 3},
    "memonet_avazu": _MEMONET_PAPER | {"hashes": 9, "embedding": 50},
    "memonet_kdd12": _MEMONET_PAPER | {"hashes": 7, "codewords": 500_000},
}
"""Any other name is a backbone's."""
