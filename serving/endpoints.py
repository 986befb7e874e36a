"""The HTTP interface, on aiohttp."""

import hmac
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, get_args

import msgspec
import prometheus_client
from aiohttp import web

from clickloop.config import Config
from clickloop.duration import wall_time
from clickloop.errors import BadRecord
from clickloop.events import (
    CLICKS,
    MAX_RECORD_BYTES,
    PAGES,
    Decoder,
    event_time,
    partition_key,
)
from clickloop.kafka_config import Encoding
from clickloop.metrics import metrics_registry
from serving import impression, metrics
from serving.histories import Histories
from serving.job import Job
from serving.messages import (
    ClickRequest,
    Fault,
    Logged,
    RankRequest,
    Readiness,
    ScoreRequest,
    Scores,
    id_text,
)
from serving.openapi import MEDIA_TYPES, describe
from serving.outbox import Outbox
from serving.ranker import NoModel, Ranked, Ranker
from serving.turnstile import Overloaded, Turnstile

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_log = logging.getLogger("clickloop")

_DECODERS: dict[tuple[type, str], Decoder[Any]] = {
    (kind, encoding): Decoder(kind, encoding, 'send it with "Content-Type: application/json"')
    for kind in (ScoreRequest, RankRequest, ClickRequest)
    for encoding in get_args(Encoding)
}


class Endpoints:
    def __init__(
        self, config: Config, ranker: Ranker, histories: Histories, outbox: Outbox
    ) -> None:
        self._config = config
        self._ranker, self._histories, self._outbox = ranker, histories, outbox
        self._turnstile = Turnstile(config.serve.patience / 1000)
        self._registry = metrics_registry(config)
        self._token = config.serve.token and config.serve.token.encode()

    def application(self) -> web.Application:
        @web.middleware
        async def answer(request: web.Request, handler: Handler) -> web.StreamResponse:
            started = time.perf_counter()
            response = self._refusal(request) or await _explained(request, handler)
            endpoint = request.match_info.route.name or "unknown"
            metrics.answered(endpoint, response.status, time.perf_counter() - started)
            return response

        app = web.Application(middlewares=[answer], client_max_size=MAX_RECORD_BYTES)
        app.router.add_post("/score", self.score, name="score")
        app.router.add_post("/rank", self.rank, name="rank")
        app.router.add_post("/click", self.click, name="click")
        app.router.add_get("/users/{id:.+}/history", self.history, name="history")
        app.router.add_get("/ready", self.ready, name="ready")
        app.router.add_get("/metrics", self.metrics, name="metrics")
        app.router.add_get("/openapi.json", self.openapi, name="openapi")
        return app

    def _refusal(self, request: web.Request) -> web.Response | None:
        if request.path == "/ready":
            return None
        if not self._token:
            # Any web page could otherwise have a browser on this machine log false events.
            foreign = "Origin" in request.headers
            return _fault(request, 403, "browsers need serve.token to be set") if foreign else None
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        same = hmac.compare_digest(given.strip().encode(errors="replace"), self._token)
        if same and scheme.lower() == "bearer":
            return None
        why = 'send serve.token in the header "Authorization: Bearer TOKEN"'
        return _fault(request, 401, why, {"WWW-Authenticate": "Bearer"})

    async def score(self, request: web.Request) -> web.Response:
        body, encoding = await request.read(), _given(request)

        def begin() -> Job[Scores]:
            return self._ranker.begin_score(_DECODERS[ScoreRequest, encoding](body), encoding)

        return _answer(request, await self._turnstile.enter(begin))

    async def rank(self, request: web.Request) -> web.Response:
        body, encoding = await request.read(), _given(request)

        def begin() -> Job[Ranked]:
            return self._ranker.begin_rank(_DECODERS[RankRequest, encoding](body), encoding)

        page, event = await self._turnstile.enter(begin)
        if request.transport is None or request.transport.is_closing():
            # A page that no one will see must not be learned as one that no one clicked.
            raise ConnectionError
        page.logged = self._outbox.send(PAGES, partition_key(page.user_id, page.request_id), event)
        canary = self._ranker.swapper.roster.canary
        metrics.ARMS[bool(canary and canary.name == page.model)].inc()
        return _answer(request, page)

    async def click(self, request: web.Request) -> web.Response:
        click = _DECODERS[ClickRequest, _given(request)](await request.read())
        event = {
            "request_id": id_text(click.request_id, "request_id"),
            "user_id": id_text(click.user_id, "user_id") or None,
            "ad_id": id_text(click.ad_id, "ad_id"),
            "time": wall_time() if click.time is None else event_time(click.time),
        }
        key = partition_key(click.user_id, click.request_id)
        if self._outbox.send(CLICKS, key, impression.pack(event, self._config.kafka.format)):
            return _answer(request, Logged(True))
        return _fault(request, 503, "Kafka is away, and no more can be held: send it again later")

    async def history(self, request: web.Request) -> web.Response:
        return _answer(request, self._ranker.history(request.match_info["id"]))

    async def ready(self, request: web.Request) -> web.Response:
        """It needs no token, so it tells no more than it must."""
        if self._ranker.swapper.roster.champion is None:
            return _answer(request, Readiness(False, "there is no model to serve yet"), 503)
        if not self._histories.ready:
            return _answer(request, Readiness(False, "it is catching up on the histories"), 503)
        return _answer(request, Readiness(True, "it has a model and the histories"))

    async def metrics(self, _: web.Request) -> web.Response:
        kind = {"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=prometheus_client.generate_latest(self._registry), headers=kind)

    async def openapi(self, _: web.Request) -> web.Response:
        description = msgspec.json.encode(describe(bool(self._token)))
        return web.Response(body=description, content_type="application/json")


async def _explained(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Overloaded:
        why = "overloaded: the wait would pass serve.patience"
        return _fault(request, 503, why, {"Retry-After": "1"})
    except NoModel as error:
        return _fault(request, 503, str(error))
    except BadRecord as error:
        return _fault(request, 413 if isinstance(error, impression.TooLarge) else 400, str(error))
    except web.HTTPRequestEntityTooLarge:
        why = f"the body is over {MAX_RECORD_BYTES:,} bytes: send fewer candidates, or less context"
        return _fault(request, 413, why)
    except web.RequestPayloadError as error:
        return _fault(request, 400, f"the body cannot be read: {' '.join(str(error).split())}")
    except web.HTTPException as error:
        allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        return _fault(request, error.status, f"{error.reason}: see /openapi.json", allowed)
    except ConnectionError:
        return _fault(request, 499, "the caller has gone")
    except Exception:
        _log.exception("%s failed", request.match_info.route.name)
        return _fault(request, 500, "the server failed; its log says why")


def _given(request: web.Request) -> Encoding:
    """Anything but MessagePack is JSON, since `curl -d` calls every body a form."""
    return "msgpack" if "msgpack" in request.headers.get("Content-Type", "").lower() else "json"


def _answer(
    request: web.Request, value: object, status: int = 200, headers: dict[str, str] | None = None
) -> web.Response:
    accepted = request.headers.get("Accept", "").lower()
    encoding: Encoding = (
        "msgpack" if "msgpack" in accepted else "json" if "json" in accepted else _given(request)
    )
    body = impression.pack(value, encoding)
    return web.Response(
        body=body, status=status, headers=headers, content_type=MEDIA_TYPES[encoding]
    )


def _fault(
    request: web.Request, status: int, why: str, headers: dict[str, str] | None = None
) -> web.Response:
    return _answer(request, Fault(why.encode(errors="replace").decode()), status, headers)
