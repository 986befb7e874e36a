"""`/rank` as one would first write it: FastAPI, and the model in plain PyTorch.

It has the same weights, and gives the same pages. It borrows clickloop's feature hashing and
compiled counters, keeps the histories in a dict, and runs on uvloop and httptools.
"""

import sys
import time
import uuid
from itertools import combinations
from typing import Any

import msgpack
import msgspec
import numpy as np
import torch
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from torch.nn import functional

from clickloop.config_file import load_config
from clickloop.features import VALUE_BITS, Hasher, field_tag
from clickloop.history import NO_HISTORY, History
from clickloop.kafka import Kafka
from clickloop.reader import read_to_end
from clickloop.records import Page
from trainer.derived import Counters, ad_keys, ids_of
from trainer.kernels import Crosses, plain
from trainer.manifest import COUNTERS
from trainer.models import load
from trainer.registry import Registry

torch.set_num_threads(1)
torch.set_flush_denormal(True)
config = load_config()
registry, kafka = Registry(config), Kafka(config)
name, manifest = registry.find("champion")
model = load(registry, manifest, name.partition("/")[0])
blueprint = model.blueprint
table = model.embeddings.data[:, : model.embeddings.dim].contiguous()
newest = registry.manifest(registry.versions()[-1])
counters = Counters.read(registry.file(newest, COUNTERS), 0)
counters.count_all()
histories = {
    message.key().decode(): msgspec.msgpack.decode(message.value(), type=History)
    for message in read_to_end(kafka, kafka.topic("histories"))
    if message.value()
}
hash_context, hash_ad = Hasher(blueprint.fields.context), Hasher(blueprint.fields.ad)
columns = {field_tag(field): place for place, field in enumerate(blueprint.all_fields)}
AD_COLUMNS = slice(
    len(blueprint.fields.context), len(blueprint.fields.context + blueprint.fields.ad)
)
producer = kafka.producer()
app = FastAPI()


class Candidate(BaseModel):
    ad_id: str
    features: dict[str, Any] = {}
    bid: float
    floor: float = 0
    campaign: str | None = None


class Request(BaseModel):
    user_id: str
    context: dict[str, Any] = {}
    candidates: list[Candidate]
    time: int | None = None


class Placed(BaseModel):
    ad_id: str
    slot: int
    pctr: float
    price: float


class Response(BaseModel):
    request_id: str
    model: str
    ads: list[Placed]


def embed(examples: list[bytes]) -> tuple[torch.Tensor, torch.Tensor]:
    """Each example's embeddings [N, F, dim], and the key of each of its fields."""
    ids = np.frombuffer(b"".join(examples), "<u8")
    example = np.repeat(np.arange(len(examples)), [len(packed) // 8 for packed in examples])
    fields = np.array([columns[tag] for tag in (ids >> VALUE_BITS).tolist()])
    bags, ids = torch.tensor(example * model.fields + fields), torch.tensor(ids.view(np.int64))
    vectors = functional.embedding((ids & 2**VALUE_BITS - 1) % len(table), table)
    size = len(examples) * model.fields
    pooled = torch.zeros(size, table.shape[1]).index_add(0, bags, vectors)
    keys = torch.zeros(size, dtype=torch.int64).index_add(0, bags, ids)
    return pooled.view(len(examples), model.fields, -1), keys.view(len(examples), -1)


def attend(attention: Any, targets: torch.Tensor, packed: list[bytes]) -> torch.Tensor:
    if not packed:
        return torch.zeros(len(targets), attention.of_ad.in_features)
    ads = embed(packed)[0][:, AD_COLUMNS].flatten(1).expand(len(targets), -1, -1)
    pairs = torch.cat([targets[:, None].expand(-1, len(packed), -1), ads], 2)
    hidden = functional.linear(pairs, attention.joined, attention.of_target.bias).relu()
    return (attention.h(hidden).clamp(max=5).exp() * ads).sum(1)


def remember(hcnet: Any, targets: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    sizes = blueprint.model
    crosses = Crosses(hcnet.members, hcnet.of_field)
    rows = plain.address(keys, crosses, sizes.hashes, sizes.codewords)
    restored = hcnet.restore(functional.embedding(rows, hcnet.codewords).flatten(2))
    return (hcnet.incidence @ (hcnet.attention(targets)[:, :, None] * restored)).flatten(1)


for attention in getattr(model, "attention", {}).values():
    attention.joined = torch.cat([attention.of_target.weight, attention.of_ad.weight], 1).detach()
for hcnet in model.hcnets.values():
    hcnet.codewords = hcnet.codebook.data[:, : hcnet.codebook.dim].contiguous()
    pairs = list(combinations(range(model.fields), 2))
    hcnet.incidence = torch.tensor([[f in p for p in pairs] for f in range(model.fields)]).float()


@torch.inference_mode()
def predict(examples: list[bytes], auxiliary: dict[str, list[bytes]]) -> list[float]:
    embedded, keys = embed(examples)
    parts = [targets := embedded.flatten(1)]
    parts += [remember(hcnet, targets, keys) for hcnet in model.hcnets.values()]
    for kind, attention in getattr(model, "attention", {}).items():
        parts.append(attend(attention, targets, auxiliary[kind]))
    return torch.sigmoid(model.mlp(torch.cat(parts, 1)) + model.shift).tolist()


@app.post("/rank")
async def rank(request: Request) -> Response:
    now, rules = request.time or time.time_ns() // 10**6, config.auction
    since, past = now - config.join.history_age, histories.get(request.user_id, NO_HISTORY)
    ads = sorted((ad.model_dump() for ad in request.candidates), key=lambda ad: ad["ad_id"])
    packed = [hash_ad(ad["ad_id"], ad["features"]) for ad in ads]
    page = Page(now, "", "", "", b"", [], b"", b"", since, past, b"", True, 0)
    values = counters.values([page], ad_keys(packed), np.array([len(ads)]))
    context = hash_context(request.user_id, request.context)
    examples = [
        context + ad + own.tobytes() for ad, own in zip(packed, ids_of(values), strict=True)
    ]
    auxiliary = {"contextual": []} | {
        kind: list(own.ids[own.between(since, now)])
        for kind, own in (("clicked", past.clicked), ("unclicked", past.unclicked))
    }
    waiting, shown, free = list(range(len(ads))), [], 0
    passes = rules.passes if model.reads_ads_above else 1
    for number in range(passes):
        pctrs = predict([examples[k] for k in waiting], auxiliary)
        for k, pctr in zip(waiting, pctrs, strict=True):
            ads[k]["pctr"], ads[k]["score"] = pctr, ads[k]["bid"] * pctr**rules.squash
        able = [k for k in waiting if ads[k]["score"] >= rules.reserve]
        able = [k for k in able if ads[k]["bid"] >= ads[k]["floor"]]
        able.sort(key=lambda k: -ads[k]["score"])
        for place, k in enumerate(able[: 1 if number + 1 < passes else None]):
            ad = ads[k]
            slot = (
                free if ad["score"] >= rules.mainline_reserve else max(free, rules.mainline_slots)
            )
            if slot >= rules.slots:
                break
            reserve = max(rules.reserve, rules.mainline_reserve * (slot < rules.mainline_slots))
            rival = ads[able[place + 1]]["score"] if place + 1 < len(able) else 0
            price = max(rival, reserve) / ad["pctr"] ** rules.squash
            ad["slot"], ad["price"], free = slot, max(price, ad["floor"]), slot + 1
            shown.append(ad)
            waiting.remove(k)
            auxiliary["contextual"].append(packed[k])
    ids = {"request_id": uuid.uuid4().hex, "model": name}
    event = ids | {"user_id": request.user_id, "time": now, "context": request.context}
    event |= {"ads": shown, "candidates": [ads[k] for k in waiting]}
    producer.produce(kafka.inputs[0], msgpack.packb(event), request.user_id)
    producer.poll(0)
    return Response(**ids, ads=shown)


@app.get("/ready")
async def ready() -> bool:
    return True


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=False, log_level="warning")
