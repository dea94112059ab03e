import shutil
import threading
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 740}


@contextmanager
def served(web):
    """The WSGI app on a free port of this machine."""
    server = make_server("127.0.0.1", 0, web, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=(0.02,))
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        thread.join()


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def free_in_browser(page, root):
    """Goes from the overview to the one dead letter and retries it. Returns its timeline."""
    troubles = []
    page.on("request", lambda request: request.url.startswith(root) or troubles.append(request.url))
    page.on("response", lambda reply: reply.status < 402 or troubles.append((reply.status, reply.url)))
    page.on("pageerror", lambda error: troubles.append(error))
    page.goto(f"{root}rq")
    expect(page.locator("#queues tbody a").first).to_be_visible(timeout=30_000)
    page.goto(root)
    page.locator("#dead-letters td a").first.click()
    page.locator("td a").first.click()
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("status")).to_have_text("Retried 1 job.", timeout=30_000)
    assert troubles == []
    return page.locator("#timeline").inner_text()
