"""What a worker's processes import. Each is a fresh interpreter, in which Django is not yet set up."""

import json
import os
import sys

import django
from django.apps import apps

from lanework.contrib.django.instance import app

__all__ = ["app", "environment"]

_PATH = "_LANEWORK_DJANGO_PATH"


def environment() -> dict[str, str]:
    """Lets the processes that manage.py starts import what it can, from any working directory."""
    return {"LANEWORK_APP": __name__, _PATH: json.dumps(sys.path)}


if not apps.ready:
    if _PATH in os.environ:
        sys.path[:] = json.loads(os.environ[_PATH])
    django.setup()
