"""Signing in, with a pasted token, a one-time link or single sign-on; staying signed in; and signing out."""

import contextlib
import hmac
from urllib.parse import quote, unquote, urlencode

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.middleware.csrf import get_token, rotate_token
from django.utils.decorators import async_only_middleware
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from dashboard.model.access import identify
from dashboard.model.values import Refusal
from dashboard.web.auth import sessions
from dashboard.web.auth.credentials import COOKIE, SESSION_COOKIE, credentials_of, site_of
from dashboard.web.auth.oidc import Attempt, Provider, Tokens, claims_of
from dashboard.web.errors import API, refuse, sign_in_page
from dashboard.web.prefix import View, root

# One for each sign-in that is under way, since several tabs may start one together.
_ATTEMPT_COOKIE = "pilothouse-sign-in-"
_MAX_ATTEMPTS = 5
_ATTEMPT_SECONDS = 600
_MAX_TARGET = 1000
_NEED_NO_TOKEN = ("/static/", "/sign-in/", "/healthz", "/readyz")


@async_only_middleware
def keep_fresh(get_response: View) -> View:
    async def middleware(request: HttpRequest) -> HttpResponse:
        try:
            renewed = {} if request.path_info.startswith(_NEED_NO_TOKEN) else await sessions.renew(request)
        except Refusal as refusal:
            if request.path_info.startswith(API):
                return refuse(request, refusal)
            if request.method == "GET":
                return HttpResponseRedirect(
                    f"{root()}/sign-in/?{urlencode({'unrenewed': request.get_full_path()})}"
                )
            renewed = {}
        request.COOKIES.update(renewed)
        response = await get_response(request)
        if COOKIE not in response.cookies:  # else the view has signed the user in or out
            sessions.store(request, response, renewed)
        if (
            request.path_info == f"{API}session/"
            and "CSRF_COOKIE" in request.META
            and response.status_code == 200
        ):
            # A sign-in in another tab changes the token that this tab's forms hold.
            response["X-CSRFToken"] = get_token(request)
        return response

    return middleware


@require_http_methods(["GET", "POST"])
async def sign_in(request: HttpRequest) -> HttpResponse:
    site, target = site_of(request), _own_page(request.POST.get("next", ""))
    if "unrenewed" in request.GET:
        problem = "your sign-in has expired, and the sign-on provider could not be reached to renew it"
        return sign_in_page(request, _own_page(request.GET["unrenewed"]), problem, 502)
    if request.method == "GET" and "code" not in request.GET:
        return sign_in_page(request, target)
    try:
        if request.method == "POST":
            token = _pasted(request.POST.get("token", ""))
        elif not (token := site.link.redeem(request.GET["code"]) if site.link else ""):
            raise Refusal(401, "this link works only once, and only on the process that printed it")
        await identify(site.model, token)
    except Refusal as refusal:
        return sign_in_page(request, target, str(refusal), refusal.status)
    return await _begin_session(request, Tokens(token), target)


@require_GET
async def go_to_provider(request: HttpRequest) -> HttpResponse:
    attempt, target = Attempt.new(), _own_page(request.GET.get("next", ""))
    try:
        response = HttpResponseRedirect(
            await _provider(request).authorization_url(attempt, _callback(request)), status=303
        )
    except Refusal as refusal:
        return sign_in_page(request, target, str(refusal), refusal.status)
    kept = quote(target if len(target) <= _MAX_TARGET else f"{root()}/", safe="")
    name, value = _attempt_cookie(attempt.state), ":".join((*attempt, kept))
    response.set_cookie(
        name, value, _ATTEMPT_SECONDS, path=f"{root()}/sign-in/", httponly=True, samesite="Lax"
    )
    # A browser sends its oldest cookies first.
    for each in [name for name in request.COOKIES if name.startswith(_ATTEMPT_COOKIE)][: 1 - _MAX_ATTEMPTS]:
        _forget_attempt(response, each)
    return response


@require_GET
async def back_from_provider(request: HttpRequest) -> HttpResponse:
    state = request.GET.get("state", "")
    *parts, kept = request.COOKIES.get(_attempt_cookie(state), "").split(":")
    target = _own_page(unquote(kept))
    if len(parts) != len(Attempt._fields) or not hmac.compare_digest(parts[0].encode(), state.encode()):
        problem = "this sign-in did not begin in this browser, is over, or took more than ten minutes; sign in again"
        return sign_in_page(request, target, problem, 401)
    try:
        response = await _begin_session(request, await _redeem(request, Attempt(*parts)), target)
    except Refusal as refusal:
        response = sign_in_page(request, target, str(refusal), refusal.status)
    _forget_attempt(response, _attempt_cookie(state))
    return response


@require_POST
async def sign_out(request: HttpRequest) -> HttpResponse:
    provider, target = site_of(request).provider, f"{root()}/sign-in/"
    await _end_session(request)
    tokens = sessions.tokens_of(request)
    if provider and (tokens.expires or claims_of(tokens.bearer).get("iss") == provider.issuer):
        # Our own session ends even if the provider's cannot.
        with contextlib.suppress(Refusal):
            target = await provider.sign_out(tokens, request.build_absolute_uri(target))
    response = HttpResponseRedirect(target, status=303)
    sessions.store(request, response, {**sessions.cookies_for(Tokens("")), SESSION_COOKIE: ""})
    return response


def _attempt_cookie(state: str) -> str:
    return _ATTEMPT_COOKIE + state[:12]


def _forget_attempt(response: HttpResponse, name: str) -> None:
    response.delete_cookie(name, f"{root()}/sign-in/", samesite="Lax")


async def _redeem(request: HttpRequest, attempt: Attempt) -> Tokens:
    if "code" not in request.GET:
        raise Refusal(401, f"the provider did not sign you in ({request.GET.get('error', 'no code')[:50]})")
    for tokens in await _provider(request).redeem(attempt, request.GET["code"], _callback(request)):
        if len(tokens.bearer) > sessions.MAX_TOKENS_BYTES:
            raise Refusal(400, "your token is too long for cookies; have the provider put fewer groups in it")
        try:
            await identify(site_of(request).model, tokens.bearer)
            return tokens
        except Refusal as refusal:
            if refusal.status != 401:
                raise
    raise Refusal(
        401,
        "the provider signed you in, but the cluster does not accept its token; the API server must trust it",
    )


async def _begin_session(request: HttpRequest, tokens: Tokens, target: str) -> HttpResponse:
    # Other tabs must not go on as the user before.
    await _end_session(request)
    rotate_token(request)
    response = HttpResponseRedirect(target, status=303)
    sessions.store(request, response, {**sessions.cookies_for(tokens), **sessions.new_session()})
    return response


async def _end_session(request: HttpRequest) -> None:
    model, (token, session) = site_of(request).model, credentials_of(request)
    # If the token is no good any more, the session's sockets end for that reason.
    with contextlib.suppress(Refusal):
        if session:
            await model.sign_outs.end(session, (await identify(model, token, session)).user.username)


def _provider(request: HttpRequest) -> Provider:
    if (provider := site_of(request).provider) is None:
        raise Refusal(404, "single sign-on is not set up; start runweb with --oidc-issuer-url")
    return provider


def _callback(request: HttpRequest) -> str:
    """From the Host header. The provider sends a code only to an address that is registered with it."""
    return request.build_absolute_uri(f"{root()}/sign-in/callback/")


def _own_page(target: str) -> str:
    ours = target.startswith(f"{root()}/") and url_has_allowed_host_and_scheme(target, None)
    return target if ours else f"{root()}/"


def _pasted(text: str) -> str:
    """A token as people paste it: wrapped over lines, or with the header's "Bearer" in front."""
    token = "".join(word for word in text.replace("\ufeff", "").split() if word.lower() != "bearer")
    if not token:
        raise Refusal(400, "paste a Kubernetes token")
    if len(token) > sessions.MAX_COOKIE_BYTES:
        raise Refusal(400, "this token is too long for a cookie; use one from kubectl create token")
    return token
