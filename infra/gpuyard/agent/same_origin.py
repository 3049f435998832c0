"""MLflow's server as an app plugin that lets its own pages call its API, under whatever address it is reached.

MLflow refuses a POST from any origin but localhost and those in a list, and a load balancer's address is not known
in advance. A request whose origin is the server itself is not cross-origin, so here it loses that header. A request
from any other site is still refused.
"""

import re
from collections.abc import Awaitable, Callable
from typing import Any

App = Callable[[Any, Any, Any], Awaitable[None]]
_LOOKS_LIKE_AN_ADDRESS = re.compile(rb"\d+\..*[A-Za-z]")
"""A name such as 10.example.com. MLflow's patterns for private addresses let it in, though it is another site's."""


def same_origin(app: App) -> App:
    async def serve(scope: Any, receive: Any, send: Any) -> None:
        headers = dict(scope.get("headers", ()))
        host = headers.get(b"host", b"")
        if headers.get(b"origin") in (b"http://" + host, b"https://" + host) and not _LOOKS_LIKE_AN_ADDRESS.match(host):
            scope = {**scope, "headers": [each for each in scope["headers"] if each[0] != b"origin"]}
        await app(scope, receive, send)

    return serve


def create_app() -> App:
    from mlflow.server.fastapi_app import app  # type: ignore[import-not-found]  # only the server's process loads it

    return same_origin(app)
