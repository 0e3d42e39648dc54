"""Only the person who started the server may use it."""

import secrets
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# With any port, since a tunnel's may differ from ours.
HOSTS = ("127.0.0.1", "localhost", "[::1]")
MOST_BODY_BYTES = 1 << 20
HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
POLICY = (
    "default-src 'none'; script-src 'self' 'nonce-{}'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


@dataclass(frozen=True)
class Guard:
    """Refuses a request without the token, for another host or from another origin."""

    app: ASGIApp
    token: str
    nonce: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answers a request, or passes it on."""

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS | {"Content-Security-Policy": POLICY.format(self.nonce)})
            await send(message)

        refusal = self._refusal(Request(scope))
        await (PlainTextResponse(refusal, 403) if refusal else self.app)(scope, receive, with_headers)

    def _refusal(self, request: Request) -> str | None:
        host, length = request.headers.get("host", ""), request.headers.get("content-length", "")
        name, _, port = host.rpartition(":")
        if (name if port.isdecimal() else host) not in HOSTS:
            return "This server answers only as 127.0.0.1 or localhost."
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return "This server answers only its own page."
        if not secrets.compare_digest(request.query_params.get("token", "").encode(), self.token.encode()):
            return "Open the whole address that `prostaray review` printed, with its token."
        if request.method == "POST" and not (length.isdecimal() and int(length) <= MOST_BODY_BYTES):
            return "The request is too large."
        return None
