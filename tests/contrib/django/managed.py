import os
import sys
from pathlib import Path

from tests.support.project import Project, Running

SITE = Path(__file__).with_name("site")


class Site(Project):
    """Starts commands through manage.py, from another folder than its own."""

    def __init__(self, folder, url, database_url):
        super().__init__(folder, url)
        self.env = {
            "PROJECT_FOLDER": str(folder),
            "PYTHONPATH": str(folder),
            "SHOP_DATABASE": database_url,
            "SHOP_REDIS": url,
        }

    def start(self, *arguments, env=None):
        return self.manage("lanework", *arguments)

    def manage(self, *arguments):
        command = [sys.executable, str(SITE / "manage.py"), *map(str, arguments)]
        log = self.folder / f"log-{len(self._started)}"
        self._started.append(Running(command, self.folder, os.environ | self.env, log))
        return self._started[-1]
