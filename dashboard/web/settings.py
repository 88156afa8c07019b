"""The settings of `runweb`. Each has a flag as well, which overrides it."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from reconcilers.runtime.sdk.settings import Setting, parse_list


def _prefix(text: str) -> str:
    prefix = f"/{text.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", prefix, re.ASCII):
        raise ValueError("write a path of letters, digits and dashes, such as /pilothouse")
    return prefix


def _issuer(text: str) -> str:
    if text and (urlsplit(text).scheme != "https" or not urlsplit(text).hostname):
        raise ValueError("write the https URL that the API server has as its issuer")
    return text


def _query(text: str) -> str:
    try:
        parse_qsl(text, strict_parsing=True)
    except ValueError:
        raise ValueError("write them as in a URL, such as access_type=offline&prompt=consent") from None
    return text


PATH_PREFIX = Setting(
    "PILOTHOUSE_PATH_PREFIX", "", "The path under which the dashboard and its API are served.", _prefix
)
OIDC_ISSUER_URL = Setting(
    "PILOTHOUSE_OIDC_ISSUER_URL",
    "",
    "The OpenID Connect provider for single sign-on to the dashboard.",
    _issuer,
)
OIDC_CLIENT_ID = Setting(
    "PILOTHOUSE_OIDC_CLIENT_ID",
    "",
    "The dashboard's client ID, which the API server must accept as an audience.",
    str,
)
OIDC_SCOPES = Setting(
    "PILOTHOUSE_OIDC_SCOPES", "openid,email,profile", "The scopes that sign-in asks for.", parse_list
)
OIDC_PARAMETERS = Setting(
    "PILOTHOUSE_OIDC_PARAMETERS",
    "",
    "More parameters for the provider's sign-in page, written as a URL's query.",
    _query,
)
OIDC_CLIENT_SECRET_FILE = Setting(
    "PILOTHOUSE_OIDC_CLIENT_SECRET_FILE",
    "",
    "A file with the client's secret. If unset, the client is public.",
    str,
)
OIDC_CA_FILE = Setting(
    "PILOTHOUSE_OIDC_CA_FILE",
    "",
    "A PEM file with the provider's CA. If unset, the public CAs are trusted.",
    str,
)

SETTINGS: tuple[Setting[Any], ...] = (
    PATH_PREFIX,
    OIDC_ISSUER_URL,
    OIDC_CLIENT_ID,
    OIDC_SCOPES,
    OIDC_PARAMETERS,
    OIDC_CLIENT_SECRET_FILE,
    OIDC_CA_FILE,
)
