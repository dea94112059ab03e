import pytest
from asgiref.sync import async_to_sync

from tests.web.browser import chromium, free_in_browser, served


@pytest.fixture
def visitor(app):
    from django.contrib.auth.models import User
    from django.test import AsyncClient, Client

    def make(*, asgi=False, **user):
        client = (AsyncClient if asgi else Client)(enforce_csrf_checks=True)
        if user:
            User.objects.all().delete()
            client.force_login(User.objects.create(username="visitor", **user))
        return client

    return make


def test_an_anonymous_visitor_is_sent_to_the_admins_login(visitor):
    response = visitor().get("/jobs/?a=1")
    assert (response.status_code, response["Location"]) == (302, "/admin/login/?next=%2Fjobs%2F%3Fa%3D1")


def test_a_user_who_is_not_staff_is_refused(visitor):
    assert visitor(is_staff=False).get("/jobs/").status_code == 403


@pytest.mark.parametrize("asgi", [False, True])
def test_staff_see_the_overview_under_the_chosen_prefix(visitor, shop, asgi):
    shop.echo.enqueue(1)
    client = visitor(is_staff=True, asgi=asgi)
    response = (async_to_sync(client.get) if asgi else client.get)("/jobs/")
    assert response.status_code == 200
    assert b"mail" in response.content
    assert b'href="/jobs/' in response.content


def test_the_api_wants_its_token_even_from_staff(visitor):
    assert visitor(is_staff=True).post("/jobs/api/v1/jobs").status_code == 401


def test_a_change_needs_the_pages_own_csrf_token(visitor):
    client = visitor(is_staff=True)
    token = client.cookies["lanework_csrf"] = "0" * 32
    assert client.post("/jobs/nowhere", {"csrf_token": "1" * 32}).status_code == 403
    assert client.post("/jobs/nowhere", {"csrf_token": token}).status_code == 404


@pytest.mark.external
def test_staff_free_a_job_in_a_browser_under_their_own_name(visitor, shop, consumer):
    from django.core.wsgi import get_wsgi_application

    session, job = visitor(is_staff=True).cookies["sessionid"].value, shop.echo.enqueue(1)
    consumer.dead_letter(*consumer.claim())
    with served(get_wsgi_application()) as origin, chromium() as browser:
        context = browser.new_context()
        context.add_cookies([{"name": "sessionid", "value": session, "url": origin}])
        assert "Retried by visitor on the pages" in free_in_browser(context.new_page(), f"{origin}/jobs/")
    assert consumer.claim_ids() == [job.id]
