"""django.tasks, or its backport where that is what the project uses."""

import sys
from importlib import import_module
from importlib.util import find_spec

from django.conf import settings

_backported = (
    not find_spec("django.tasks")
    or any(name.partition(".")[0] == "django_tasks" for name in settings.INSTALLED_APPS)
    or ("django_tasks" in sys.modules and "django.tasks" not in sys.modules)
)
_package = "django_tasks" if _backported else "django.tasks"

task_backends = import_module(_package).task_backends
base = import_module(f"{_package}.base")
exceptions = import_module(f"{_package}.exceptions")
signals = import_module(f"{_package}.signals")
BaseTaskBackend = import_module(f"{_package}.backends.base").BaseTaskBackend
normalize_json = import_module("django_tasks.utils" if _backported else "django.utils.json").normalize_json
