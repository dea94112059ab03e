// Keeps a live page current. Every page and button also works without this script.
const main = document.querySelector("main[data-live]");
let pressed = false;
addEventListener("pointerdown", () => (pressed = true));
for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => (pressed = false));

// Nothing may move under a pointer that is on a button, or while someone reads or selects.
const inUse = () =>
  pressed || !getSelection().isCollapsed || main.querySelector("details[open], button:hover, :focus-visible");

async function refresh() {
  if (document.hidden || inUse()) return;
  const reply = await fetch(location.origin + location.pathname + location.search);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main[data-live]");
  if (!fresh) throw new Error(`The server answered ${reply.status}.`);
  if (!inUse()) main.replaceChildren(...fresh.childNodes);
  document.getElementById("stale").hidden = true;
}

function refreshLater() {
  const showStale = () => (document.getElementById("stale").hidden = false);
  setTimeout(() => refresh().catch(showStale).finally(refreshLater), 5000);
}

if (main) refreshLater();
