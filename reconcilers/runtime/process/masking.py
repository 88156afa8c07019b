"""Keeps the credentials that people put in URLs out of logs, conditions, Events and pages."""

import re
from urllib.parse import parse_qsl, quote, urlsplit

MASK = "***"
_USERINFO = re.compile(r"://[^/?#\s]*@")
# Only finds where a query stands in a text: up to the next space, or past it if more parameters follow.
_QUERY = re.compile(r"\?\S+(?: [^\s&]*&\S+)*")
_CLOSING = ".,:;)]}>\"'`?"


def mask_credentials(text: str) -> str:
    """The text with `***` in place of the user and password of each URL."""
    return _USERINFO.sub(f"://{MASK}@", text) if "@" in text else text


def mask_text(text: str) -> str:
    """Also hides every value in each URL's query, since no parameter's name tells whether it holds a key."""
    text = mask_credentials(text)
    return _QUERY.sub(_masked_query, text) if "?" in text else text


def _masked_query(found: re.Match[str]) -> str:
    rest = found[0].rstrip(_CLOSING)
    if not rest:
        return found[0]
    url = urlsplit(rest)
    # A parameter without a value may itself be the key, with or without base64's padding.
    parameters = (
        f"{quote(name, safe='$[]', errors='replace')}={MASK}" if value.strip("=") else MASK
        for name, value in parse_qsl(url.query, keep_blank_values=True)
    )
    return "?" + "&".join(parameters) + (f"#{MASK}" if url.fragment else "") + found[0][len(rest) :]
