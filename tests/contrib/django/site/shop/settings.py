import os
from importlib.util import find_spec
from urllib.parse import urlsplit

import django


def database(url):
    parts = urlsplit(url)
    common = {"NAME": parts.path[1:], "CONN_MAX_AGE": None}
    if parts.scheme == "sqlite":
        options = {"timeout": 30} | ({"transaction_mode": "IMMEDIATE"} if django.VERSION >= (5, 1) else {})
        return {"ENGINE": "django.db.backends.sqlite3", "OPTIONS": options, **common}
    address = {"HOST": parts.hostname, "PORT": parts.port, "USER": parts.username}
    return {"ENGINE": "django.db.backends.postgresql", **address, **common}


SECRET_KEY = "for tests only"
ALLOWED_HOSTS = ["testserver", "127.0.0.1"]
ROOT_URLCONF = "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
LOGGING = {"version": 1}
SILENCED_SYSTEM_CHECKS = ["admin.E403", "admin.E406", "admin.E409"]  # No admin page is rendered.
INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "lanework.contrib.django",
    "shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
if django.VERSION >= (5, 1):
    MIDDLEWARE.append("django.contrib.auth.middleware.LoginRequiredMiddleware")
USE_TZ = True
DATABASES = {
    "default": database(os.environ["SHOP_DATABASE"]) | {"ATOMIC_REQUESTS": True},
    "archive": database(f"sqlite:///{os.environ['PROJECT_FOLDER']}/archive.db"),
    "legacy": database("sqlite:///:memory:"),
}
TASKS = {"default": {"BACKEND": "lanework.contrib.django.backend.Backend", "QUEUES": ["default", "mail"]}}
_tasks = "django.tasks" if find_spec("django.tasks") else "django_tasks"
TASKS["inline"] = {"BACKEND": f"{_tasks}.backends.immediate.ImmediateBackend"}
LANEWORK = {"URL": os.environ["SHOP_REDIS"], "DATABASES": os.environ.get("SHOP_OUTBOXES", "default").split()}
