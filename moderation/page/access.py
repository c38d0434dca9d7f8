"""Who is using the page. Any website that a moderator visits can send requests to loopback."""

import hashlib
import hmac
import secrets
from ipaddress import ip_address
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from veristream import limits
from veristream.settings.parts import PageSettings

COOKIE, BROWSER_COOKIE = "veristream_page", "veristream_browser"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; "
    "frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Moderator(NamedTuple):
    name: str | None  # None on loopback without tokens, and with the shared token
    browser: str = ""  # tells apart those who share that token


MODERATOR = web.RequestKey("moderator", Moderator)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def guard(settings: PageSettings) -> Middleware:
    """A request needs a token or the proxy's word. With neither set, it must be addressed to loopback."""
    names = {_digest(token): name for token, name in settings.page_tokens.items()}

    def known(digest: str) -> bool:
        return digest.isascii() and any(hmac.compare_digest(digest, one) for one in names)

    def identify(request: web.Request) -> Moderator:
        if settings.page_user_header and request.remote:
            name = request.headers.get(settings.page_user_header, "").strip()
            if name and any(ip_address(request.remote) in proxy for proxy in settings.page_proxies):
                return Moderator(name.encode(errors="replace").decode()[: limits.ID_CHARS])
        if known(digest := request.cookies.get(COOKIE, "")):
            return Moderator(names[digest], "" if names[digest] else request.cookies.get(BROWSER_COOKIE, ""))
        if settings.page_is_guarded:
            how = "once with ?token= and your token" if names else "through its proxy"
            raise web.HTTPUnauthorized(text=f"Open this page {how}.")
        # A website can point its own name at 127.0.0.1, but the browser then sends that name.
        if not is_loopback(request.url.host):
            raise web.HTTPForbidden(text="Without a token, the page answers only to a loopback address.")
        return Moderator(None)

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/healthz":
            return web.Response(text="ok")
        if known(digest := _digest(request.query.get("token", ""))):
            signed_in = web.Response(status=303, headers={"Location": "/"})  # takes the token off the address
            for name, value in ((COOKIE, digest), (BROWSER_COOKIE, secrets.token_hex(8))):
                signed_in.set_cookie(name, value, httponly=True, samesite="Lax")
            return signed_in
        request[MODERATOR] = identify(request)
        if request.method not in ("GET", "HEAD"):
            origin = request.headers.get("Origin", "").partition("://")[2]
            if origin != request.host or request.content_type != "application/json":
                raise web.HTTPForbidden(text="Only the page itself may post here.")
        response = await handler(request)
        response.headers.update(HEADERS)
        return response

    return check
