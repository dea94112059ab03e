import subprocess
import sys

import pytest

PROGRAM = """
import django
from django.conf import settings

settings.configure(
    INSTALLED_APPS=["lanework.contrib.django"],
    DATABASES={{"default": {{"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}}},
    LANEWORK={{"HISTORY_BUDGET": {!r}}},
)
django.setup()
from lanework.contrib.django import app

print("budget", app.history_budget)
"""


@pytest.mark.parametrize(("given", "words"), [(5000, "budget 5000"), ("5mb", "must be a whole number")])
def test_the_history_budget_is_checked_and_reaches_the_app(given, words):
    ran = subprocess.run([sys.executable, "-c", PROGRAM.format(given)], capture_output=True, text=True)
    assert words in ran.stdout + ran.stderr
