import pytest

from lanework import App
from tests.support.consumer import sweep


@pytest.fixture
def flows(lanework):
    """An app under the pytest fixture. Whatever a test did to it must leave nothing to repair."""
    app = App()
    yield app
    assert sweep(app.store) == []
