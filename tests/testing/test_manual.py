import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs/guide"
SNIPPETS = [
    pytest.param(source, id=f"{page}-{number}")
    for page in ("failures.md", "locks.md", "testing.md", "waits.md")
    for number, source in enumerate(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))
]


@pytest.mark.parametrize("source", SNIPPETS)
def test_the_manuals_snippets_run(source, lanework):
    names = {"__name__": "snippet"}
    exec(source, names)
    for name, test in list(names.items()):
        if name.startswith("test_"):
            test(lanework)
