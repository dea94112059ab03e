"""`lanework web` behind nginx, which ends TLS."""

import getpass
import grp
import os
import re
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.project import until
from tests.support.topologies import free_port, is_listening, self_signed
from tests.web.browser import chromium, free_in_browser
from tests.web.scenes import task_of

pytestmark = pytest.mark.external
CONFIG = """
user {user}; daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off;
  {temporary}
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate {certificate}; ssl_certificate_key {key};
    location / {{ proxy_pass http://127.0.0.1:{upstream}; {headers} }}
  }}
}}
"""
FORWARDING = """
proxy_set_header Host $http_host;
proxy_set_header X-Forwarded-Proto https;
proxy_set_header X-Forwarded-For $remote_addr;
"""


@contextmanager
def nginx(folder, upstream, headers):
    (certificate, key), port = self_signed(folder), free_port()
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    temporary = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        CONFIG.format(
            user=f"{getpass.getuser()} {grp.getgrgid(os.getgid()).gr_name}",
            temporary=temporary,
            port=port,
            certificate=certificate,
            key=key,
            upstream=upstream,
            headers=headers,
        )
    )

    with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
        try:
            until(lambda: is_listening(port))
            yield f"https://127.0.0.1:{port}/"
        finally:
            proxy.terminate()


@pytest.mark.parametrize("headers", ["", FORWARDING], ids=["bare", "forwarding"])
def test_the_pages_and_their_buttons_work_over_https(app, consumer, project, tmp_path, headers):
    job = task_of(app).enqueue()
    consumer.dead_letter(*consumer.claim())
    project.define("")
    web = project.start("web", "--port", 0, env={"LANEWORK_WEB_PASSWORD": "sesame"})
    upstream = until(lambda: re.search(r"http://127.0.0.1:(\d+)", web.output))[1]
    with nginx(tmp_path, upstream, headers) as root, chromium() as browser:
        login = {"username": "ops", "password": "sesame"}
        page = browser.new_context(ignore_https_errors=True, http_credentials=login).new_page()
        assert "Retried by ops on the pages" in free_in_browser(page, root)
    assert job.status() == "queued"
