"""Score and store events."""

from typing import Any

from hushlake.server.batching import Answer
from hushlake.server.http.routes import Request, Response, Route, encode
from hushlake.server.service import Service


async def score(service: Service, request: Request) -> object:
    """Mask, score and store one event, or a list of them.

    The answer comes once they are on the disk. An event whose id has been seen gets its first decision
    again. In a list, each event has its own status; a lone event that is rejected gives 422.
    """
    batcher = service.get_batcher(request.path["table"])
    if isinstance(request.body, list):
        return await batcher.submit(request.body) if request.body else []
    (answer,) = await batcher.submit([request.body])
    return Response(encode(answer), status=200 if answer.error is None else 422)


ROUTES = [
    Route(
        "POST",
        "/v1/tables/{table}/events",
        "score",
        score,
        request_type=dict[str, Any] | list[Any],
        response_type=Answer | list[Answer],
    )
]
