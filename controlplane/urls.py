"""Django's root: the dashboard's routes, with those that the registry's features bring."""

from dashboard.features import feature_pages
from dashboard.web import errors
from dashboard.web.routes import url_patterns
from reconcilers import registry

urlpatterns = list(url_patterns(list(feature_pages(registry.load()).values())))

handler400 = errors.bad_request
handler404 = errors.not_found
handler500 = errors.server_error
