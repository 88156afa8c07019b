"""Template filters for eventing's pages."""

from django.template import Library

from dashboard.eventing.targets import filter_rules

register = Library()
register.filter("filter_rules", filter_rules)

_MAX_SHOWN = 100_000


@register.filter
def payload(data: bytes) -> str:
    """As text if it is UTF-8, and else as hexadecimal bytes."""
    cut = "\n…" if len(data) > _MAX_SHOWN else ""
    try:
        return data.decode()[:_MAX_SHOWN] + cut
    except UnicodeDecodeError:
        return data[:_MAX_SHOWN].hex(" ") + cut
