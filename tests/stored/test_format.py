"""docs/storage.md keeps up with the code."""

import json
import re
from pathlib import Path

from lanework.queues.connection.keys import FORMAT_VERSION, Key
from lanework.values.encoding import extension_types
from tests.stored import dump

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/storage.md").read_text(encoding="utf-8")
CODE = set(re.findall(r"`([^`\n]+)`", PAGE))
STORED = json.loads(dump.path_of(FORMAT_VERSION).read_text())["keys"]


def is_described(name):
    """A name that ends in a colon or a dash must be followed by its <suffix>."""
    return (
        any(re.match(rf"{re.escape(name)}\S*<", code) for code in CODE) if name[-1] in ":-" else name in CODE
    )


def test_every_key_is_described():
    assert [key for key in Key if not is_described(key)] == []


def test_every_key_is_used():
    sources = [*ROOT.glob("lanework/**/*.py"), *ROOT.glob("lanework/**/*.lua")]
    used = {name for path in sources for name in re.findall(r"\b(?:K|Key)\.(\w+)", path.read_text("utf-8"))}
    assert set(Key.__members__) - used == set()


def test_every_stored_field_of_a_job_a_batch_and_the_settings_is_described():
    hashes = [
        entry["value"]
        for name, entry in STORED.items()
        if entry["type"] == "hash" and name.removeprefix("rq:").startswith((Key.job, Key.batch, Key.settings))
    ]
    # RQ's own fields are RQ's to describe.
    own = [fields for fields in hashes if "success_callback_name" not in fields]
    names = {field for fields in own for field in fields}
    missing = {name for name in names if name not in CODE and not is_described(name.partition(":")[0] + ":")}
    assert missing == set()


def test_the_version_and_every_extension_code_are_described():
    assert f"This is format {FORMAT_VERSION}." in PAGE
    codes = extension_types.COLLECTIONS | {code: kind for kind, (code, *_) in extension_types.SCALARS.items()}
    described = re.findall(r"^\| (\d+) \| `(\w+)`", PAGE, re.MULTILINE)
    assert {int(code): name for code, name in described} == {
        code: kind.__name__ for code, kind in codes.items()
    }
