"""Lanework as a Django app. Add "lanework.contrib.django" to INSTALLED_APPS, and use this `app`."""

from lanework.contrib.django.instance import app
from lanework.contrib.django.options import options
from lanework.contrib.django.transactions import in_database

__all__ = ["app", "in_database", "options"]
