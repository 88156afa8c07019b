"""Signing in puts the user's Kubernetes token in a cookie. There is no session, so any replica serves anyone."""

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.middleware.csrf import rotate_token
from django.shortcuts import render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_http_methods, require_POST

from dashboard.model.access import identify
from dashboard.model.values import Refusal
from dashboard.web.credentials import COOKIE, site_of

# Browsers drop a cookie of over 4096 bytes without a word.
_LONGEST_COOKIE = 4000


@require_http_methods(["GET", "POST"])
async def sign_in(request: HttpRequest) -> HttpResponse:
    site = site_of(request)
    target = request.POST.get("next", "")
    if not (target.startswith("/") and url_has_allowed_host_and_scheme(target, None)):
        target = "/"
    if request.method == "GET" and "code" not in request.GET:
        return render(request, "sign_in.html", {"next": target})
    try:
        if request.method == "POST":
            token = _pasted(request.POST.get("token", ""))
        elif not (token := site.link.redeem(request.GET["code"]) if site.link else ""):
            raise Refusal(401, "this link works only once, and only on the process that printed it")
        await identify(site.model, token)
    except Refusal as refusal:
        return render(
            request, "sign_in.html", {"next": target, "problem": str(refusal)}, status=refusal.status
        )
    rotate_token(request)
    response = HttpResponseRedirect(target, status=303)
    response.set_cookie(COOKIE, token, httponly=True, samesite="Lax")
    return response


@require_POST
async def sign_out(request: HttpRequest) -> HttpResponse:
    response = HttpResponseRedirect("/sign-in/", status=303)
    response.delete_cookie(COOKIE, samesite="Lax")
    return response


def _pasted(text: str) -> str:
    """A token as people paste it: wrapped over lines, or with the header's "Bearer" in front."""
    token = "".join(word for word in text.replace("\ufeff", "").split() if word.lower() != "bearer")
    if not token:
        raise Refusal(400, "paste a Kubernetes token")
    if len(token) > _LONGEST_COOKIE:
        raise Refusal(400, "this token is too long for a cookie; use one from kubectl create token")
    return token
