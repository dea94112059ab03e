// Keeps a live page current, and says so when it cannot. Every page and button also works without this script.
const EVERY = 5000;
const main = document.querySelector("main[data-live]");
const stale = document.getElementById("stale");
let pressed = false;
let refreshedAt = new Date();
addEventListener("pointerdown", () => (pressed = true));
for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => (pressed = false));

const isEdited = (field) => (field.options ? !field.selectedOptions[0].defaultSelected && field.selectedIndex : field.value !== field.defaultValue);

// Nothing may move under a pointer that is on a button, or while someone selects or types.
const inUse = () =>
  pressed ||
  !getSelection().isCollapsed ||
  main.querySelector("button:hover, .button:hover, input:checked, input:focus, select:focus") ||
  [...main.querySelectorAll(".filters :is(input, select)")].some(isEdited);

const nameOf = (control) => control.outerHTML.replace(/<time.*?<\/time>/g, "") + (control.form?.action ?? "");

// Open tracebacks stay open, and the keyboard keeps its place.
function replaceMain(fresh) {
  const controls = () => [...main.querySelectorAll("a, button, summary")];
  const name = main.contains(document.activeElement) && nameOf(document.activeElement);
  const alike = () => controls().filter((control) => nameOf(control) === name);
  const place = alike().indexOf(document.activeElement);
  for (const { id } of main.querySelectorAll("details[open]")) fresh.querySelector(`#${id}`)?.setAttribute("open", "");
  main.replaceChildren(...fresh.childNodes);
  alike()[place]?.focus({ preventScroll: true });
}

function showStale(tone, cause) {
  stale.className = `notice floating ${tone}`;
  stale.textContent = `${cause} Its figures are from ${refreshedAt.toLocaleTimeString()}.`;
  stale.hidden = false;
}

async function refresh() {
  if (document.hidden) return;
  const reply = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(2 * EVERY) });
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main[data-live]");
  if (!fresh) throw new Error(`The server answered ${reply.status}.`);
  if (inUse()) return showStale("warn", "This page is not refreshed while you select or point at something.");
  replaceMain(fresh);
  refreshedAt = new Date();
  stale.hidden = true;
}

function refreshLater() {
  const failed = () => showStale("bad", "This page could not be refreshed, so its numbers are out of date.");
  setTimeout(() => refresh().catch(failed).finally(refreshLater), EVERY);
}

if (main) refreshLater();
