"""Django's settings. There is no database: the Kubernetes API is the only store."""

INSTALLED_APPS = ["controlplane"]
USE_TZ = True
