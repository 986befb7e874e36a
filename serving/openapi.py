"""The server's OpenAPI description."""

from importlib.metadata import version
from typing import Any

import msgspec

from serving import messages

MEDIA_TYPES = {"json": "application/json", "msgpack": "application/msgpack"}

_OPERATIONS: dict[str, tuple[str, type | None, type | None]] = {
    "/score": ("Score ads, for an auction of your own", messages.ScoreRequest, messages.Scores),
    "/rank": ("Run the auction, and log the page", messages.RankRequest, messages.RankedPage),
    "/click": ("Log a click on a ranked page", messages.ClickRequest, messages.Logged),
    "/users/{id}/history": ("A user's recent ads", None, messages.UserHistory),
    "/ready": ("Whether to send requests here", None, messages.Readiness),
    "/metrics": ("Prometheus metrics", None, None),
}
_FAULTS = {
    "400": "The request is wrong; the error names the field",
    "413": "The request is too large",
    "503": "Overloaded, or with no model yet",
}


def describe(guarded: bool) -> dict[str, Any]:
    kinds = [kind for _, *own in _OPERATIONS.values() for kind in own if kind] + [messages.Fault]
    references, schemas = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )

    def carrying(kind: type, description: str) -> dict[str, Any]:
        schema = {"schema": references[kinds.index(kind)]}
        return {"description": description, "content": dict.fromkeys(MEDIA_TYPES.values(), schema)}

    paths = {}
    for path, (summary, asked, answered) in _OPERATIONS.items():
        text = {"description": "OK", "content": {"text/plain": {"schema": {"type": "string"}}}}
        responses = {"200": carrying(answered, "OK") if answered else text}
        name = path.rpartition("/")[2]
        operation: dict[str, Any] = {
            "operationId": name,
            "summary": summary,
            "responses": responses,
        }
        if asked:
            operation["requestBody"] = carrying(asked, summary) | {"required": True}
            responses |= {code: carrying(messages.Fault, why) for code, why in _FAULTS.items()}
        if "{id}" in path:
            user = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
            operation["parameters"] = [user]
        if path == "/ready":
            responses["503"] = carrying(messages.Readiness, "Not yet")
        elif guarded:
            operation["security"] = [{"token": []}]
            responses["401"] = carrying(messages.Fault, "The token is missing or wrong")
        paths[path] = {"post" if asked else "get": operation}
    return {
        "openapi": "3.1.0",
        "info": {"title": "clickloop", "version": version("clickloop")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
