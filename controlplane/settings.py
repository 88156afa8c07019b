"""Django's settings. There is no database: the Kubernetes API is the only store.

Every command loads this file, so it imports nothing of the web stack.
"""

import secrets
from pathlib import Path

_ROOT = Path(__file__).resolve().parent.parent

INSTALLED_APPS = ["controlplane"]
USE_TZ = True
TIME_ZONE = "UTC"
USE_I18N = False
# Commands set logging up themselves.
LOGGING_CONFIG = None

# Django insists on one. Nothing is signed with it, so replicas need not share it.
SECRET_KEY = secrets.token_urlsafe(50)
# A request has no rights but those of its token. Only single sign-on builds a URL from the Host header, and the
# provider checks that one.
ALLOWED_HOSTS = ["*"]
# For an Ingress that ends TLS. To forge it only makes the forger's own cookies Secure.
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")

ROOT_URLCONF = "controlplane.urls"
MIDDLEWARE = [
    "dashboard.web.security.protect",
    "dashboard.web.pages.signin.keep_fresh",
    "django.middleware.http.ConditionalGetMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
]
CSRF_COOKIE_NAME = "pilothouse-csrf"
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "dashboard.web.errors.csrf_failure"

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # In a wheel, and in a checkout.
        "DIRS": [_ROOT / "dashboard" / "templates", _ROOT / "templates"],
        "OPTIONS": {
            "builtins": ["dashboard.web.pages.filters"],
            "context_processors": ["django.template.context_processors.request"],
        },
    }
]

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["dashboard.web.auth.credentials.KubernetesToken"],
    "DEFAULT_PARSER_CLASSES": [],
    "DEFAULT_METADATA_CLASS": None,
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "dashboard.web.api.views.handle_exception",
    "UNAUTHENTICATED_USER": None,
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Pilothouse API",
    "DESCRIPTION": "Controllers, objects and root causes, as your Kubernetes RBAC lets you see them. "
    "To follow any GET route live, open a WebSocket to `/ws/?watch=ROUTE`.",
    "VERSION": "v1",
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "POSTPROCESSING_HOOKS": ["dashboard.web.api.openapi.add_components"],
}
