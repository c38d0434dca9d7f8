"""Who may use the page. Any website that a moderator visits can send requests to loopback."""

import hashlib
import hmac
from ipaddress import ip_address

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

COOKIE = "veristream_page"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def guard(token: str | None) -> Middleware:
    """With a token every request needs it. Without one, every request must be addressed to loopback."""

    def matches(digest: str) -> bool:
        return token is not None and digest.isascii() and hmac.compare_digest(digest, _digest(token))

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if token is None:
            # A website can point its own name at 127.0.0.1, but the browser then sends that name.
            if not is_loopback(request.url.host):
                raise web.HTTPForbidden(text="Without a token, the page answers only to a loopback address.")
        elif matches(digest := _digest(request.query.get("token", ""))):
            signed_in = web.Response(status=303, headers={"Location": "/"})  # takes the token off the address
            signed_in.set_cookie(COOKIE, digest, httponly=True, samesite="Lax")
            return signed_in
        elif not matches(request.cookies.get(COOKIE, "")):
            raise web.HTTPUnauthorized(text="Open this page once with ?token= and its token.")
        if request.method not in ("GET", "HEAD"):
            origin = request.headers.get("Origin", "").partition("://")[2]
            if origin != request.host or request.content_type != "application/json":
                raise web.HTTPForbidden(text="Only the page itself may post here.")
        response = await handler(request)
        response.headers.update(HEADERS)
        return response

    return check
