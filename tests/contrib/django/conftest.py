"""The project in site/, set up in this process and run through its manage.py."""

import importlib
import sys

import pytest

from tests.contrib.django.managed import SITE, Site


@pytest.fixture(scope="session")
def django_environment(shared_server, tmp_path_factory):
    import django
    from django.core.management import call_command

    folder = tmp_path_factory.mktemp("django")
    environment = {
        "DJANGO_SETTINGS_MODULE": "shop.settings",
        "SHOP_DATABASE": f"sqlite:///{folder}/shop.db",
        "SHOP_REDIS": shared_server.url,
    }
    sys.modules["probes"] = importlib.import_module("tests.support.probes")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SITE)
        only_here = {"PROJECT_FOLDER": str(folder), "SHOP_OUTBOXES": "default archive"}
        for name, value in (environment | only_here).items():
            patch.setenv(name, value)
        django.setup()
    call_command("migrate", verbosity=0)
    call_command("migrate", "lanework", database="archive", verbosity=0)
    return environment


@pytest.fixture
def app(app, django_environment, tmp_path, monkeypatch):
    """Django's own app, on an empty Redis and empty tables."""
    from django.db import connections
    from shop.models import Order

    from lanework.contrib.django import app
    from lanework.contrib.django.models import OutboxRow

    monkeypatch.setenv("PROJECT_FOLDER", str(tmp_path))
    app.use_url(django_environment["SHOP_REDIS"])
    for rows in (Order.objects, OutboxRow.objects, OutboxRow.objects.using("archive")):
        rows.all().delete()
    yield app
    connections.close_all()


@pytest.fixture
def shop(app):
    return importlib.import_module("shop.tasks")


@pytest.fixture
def site(app, django_environment, tmp_path):
    with Site(tmp_path, app.store.client.url, django_environment["SHOP_DATABASE"]) as site:
        yield site
