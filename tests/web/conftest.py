import re

import pytest

from lanework.web import create_app


@pytest.fixture
def client(app):
    """A visitor whom the host app has logged in."""
    return create_app(app, login=lambda environ: True).test_client()


@pytest.fixture
def post(client):
    """Posts as rq-dashboard's script and our forms do, with the token that a page gave out."""
    token = re.search(r'var CSRF = "(\w+)"', client.get("/rq/").text)[1]
    return lambda path, **form: client.post(path, data=form, headers={"X-CSRFToken": token})
