// Keeps the page fresh over the socket. Every page works without this script.
"use strict";

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

const prefix = root.dataset.root;
const byId = (id) => document.getElementById(id);
const csrfToken = () => byId("post").elements.csrfmiddlewaretoken.value;

// Patching. The page is changed node by node, and never under the user's focus or selection.

let latest = null; // the newest HTML, while part of it waits for the user to let go
let heldBack = false;

function selected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

const inUse = (node) => node.contains(document.activeElement) || selected(node);

function patch(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data === wanted.data) return;
    if (selected(node)) heldBack = true;
    else node.data = wanted.data;
    return;
  }
  // Attributes are only a field's defaults, so what the user has typed or picked stays.
  for (const { name } of [...node.attributes]) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  patchChildren(node, wanted);
}

function patchChildren(parent, wanted) {
  // A child is known again by its id, or else by its place among those of its tag.
  const unused = Map.groupBy(parent.childNodes, (node) => node.nodeName + (node.id ?? ""));
  const children = [...wanted.childNodes].map((child) => {
    const old = unused.get(child.nodeName + (child.id ?? ""))?.shift();
    if (old) patch(old, child);
    return old ?? child;
  });
  const kept = new Set();
  for (const node of [...unused.values()].flat()) {
    if (inUse(node)) {
      node.classList?.add("gone");
      kept.add(node);
      heldBack = true;
    } else node.remove();
  }
  let cursor = parent.firstChild;
  for (const child of children) {
    while (kept.has(cursor)) cursor = cursor.nextSibling;
    // To move a node drops its focus, so the others move around it.
    if (child === cursor || (child.parentNode === parent && inUse(child))) cursor = child.nextSibling;
    else parent.insertBefore(child, cursor);
  }
}

function show(html) {
  const wanted = document.createElement("template");
  wanted.innerHTML = html;
  showAges(wanted.content);
  heldBack = false;
  patchChildren(byId("view"), wanted.content);
  latest = heldBack ? html : null;
}

function showAges(within) {
  for (const time of within.querySelectorAll("time")) {
    const seconds = Math.round((Date.now() - Date.parse(time.dateTime)) / 1000);
    const size = Math.abs(seconds);
    const [unit, length] = [["d", 86400], ["h", 3600], ["m", 60]].find(([, each]) => size >= 2 * each) ?? ["s", 1];
    const span = Math.floor(size / length) + unit;
    const text = size < 5 ? "just now" : seconds > 0 ? `${span} ago` : `in ${span}`;
    if (time.textContent !== text && !selected(time)) time.firstChild.data = text;
  }
}

// The socket

const SILENCE = 18000; // the server speaks at least every 7 seconds, and may wait 5 more for the API server
const NO_SERVER = "the connection is lost, and the dashboard's server (runweb) does not answer";
const NO_API_SERVER = "the Kubernetes API server cannot be reached";
const here = () => location.pathname + location.search;
const isLive = () => byId("view")?.hasAttribute("data-live");
let failures = 0;
let hangUp = () => {};

function report(state, warning) {
  if (byId("connection").textContent !== state) byId("connection").textContent = state;
  byId("connection").className = state.toLowerCase();
  if (byId("banner").textContent !== warning) byId("banner").textContent = warning;
  byId("banner").hidden = !warning;
}

function notLive(cause) {
  report("Reconnecting", `This page is not live: ${cause}. It shows what was last known, and keeps trying.`);
}

function connect() {
  hangUp();
  // An event to test is no part of the live view, and may be longer than a handshake can be.
  const query = new URLSearchParams(location.search);
  query.delete("event");
  // A page that is not live still has to end with its session.
  const watch = encodeURIComponent(isLive() ? `${location.pathname}?${query}` : `${prefix}/api/v1/session/`);
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}${prefix}/ws/?watch=${watch}`);
  let watchdog = setTimeout(lost, SILENCE);
  hangUp = () => {
    clearTimeout(watchdog);
    socket.onclose = socket.onmessage = null;
    socket.close();
  };

  async function lost(closed) {
    hangUp();
    if (closed?.code === 4503) notLive(NO_API_SERVER);
    else if (closed?.code !== 4401 && !failures) notLive(NO_SERVER);
    // A script cannot see why a handshake was refused, so ask. That also renews a single sign-on.
    const asking = fetch(`${prefix}/api/v1/session/`, { signal: AbortSignal.timeout(7000) });
    const answer = await asking.catch(() => null);
    const { user, error } = (await answer?.json().catch(() => null)) ?? {};
    if (answer?.status === 401 || (user && user !== document.querySelector(".user")?.title)) return location.assign(here());
    if (!answer?.ok) notLive(error?.status === 503 ? NO_API_SERVER : (error?.message ?? NO_SERVER));
    const token = answer?.headers.get("X-CSRFToken");
    if (token) for (const field of document.getElementsByName("csrfmiddlewaretoken")) field.value = token;
    setTimeout(connect, Math.min(5000, 250 * 2 ** failures++) * (0.5 + Math.random() / 2));
  }

  socket.onclose = lost;
  socket.onmessage = ({ data }) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(lost, SILENCE);
    const message = JSON.parse(data);
    if (message.type !== "update") return;
    failures = 0;
    if (isLive()) show(message.html);
    if (message.stale.length) report("Stale", `This may be out of date: ${message.stale.join("; ")}`);
    else report("Live", "");
  };
}

// Buttons and keys

let toastTimer;
function toast(text) {
  if (!byId("toast")) return;
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), 8000);
}

const acting = new Set(); // the actions that wait for their answer
async function act(button) {
  const { done, then } = button.dataset;
  const action = button.getAttribute("formaction");
  if (acting.has(action)) return;
  acting.add(action);
  toast("Working…");
  try {
    const url = `${prefix}/api/v1${action.slice(prefix.length)}`;
    const body = new URLSearchParams(new FormData(button.form));
    const answer = await (await fetch(url, { method: "POST", body, headers: { "X-CSRFToken": csrfToken() } })).json();
    const notes = [done.replace("{count}", answer.count)];
    if (answer.eventRecorded === false) notes.push("No Event was left: you may not create one.");
    if (answer.complete === false) notes.push(`Not complete: ${answer.problem}.`);
    toast(answer.error?.message ?? notes.join(" "));
    if (then && !answer.error) {
      sessionStorage.toast = notes.join(" ");
      location.assign(then);
    }
  } catch {
    toast("The server did not answer. Check the object before you try again.");
  } finally {
    acting.delete(action);
  }
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button?.dataset.done) {
    event.preventDefault();
    // By the second click of a double click, Pause may have turned into Resume.
    if (event.detail < 2) act(button);
  } else if (button?.hasAttribute("data-copy")) {
    // Over plain HTTP there is no clipboard, and the selection is left for Ctrl+C.
    const code = button.previousElementSibling;
    if (navigator.clipboard) navigator.clipboard.writeText(code.textContent).then(() => toast("Copied."));
    else getSelection().selectAllChildren(code);
  } else if (button?.id === "theme") {
    const dark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
    localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

document.addEventListener("submit", (event) => {
  // Signing out ends this page's socket too, and the reload after that would cut the way to the provider short.
  if (event.target.id === "post") hangUp();
  // Such a form changes only the live view, so that what was typed elsewhere on the page stays.
  if (!event.target.hasAttribute("data-in-place")) return;
  event.preventDefault();
  history.replaceState(null, "", `?${new URLSearchParams(new FormData(event.target))}`);
  connect();
});

// Empty fields stay out of the URL.
document.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

for (const type of ["selectionchange", "focusout"]) {
  document.addEventListener(type, () => setTimeout(() => latest && show(latest)));
}

document.addEventListener("DOMContentLoaded", () => {
  showAges(document);
  if (sessionStorage.toast) toast(sessionStorage.toast);
  sessionStorage.removeItem("toast");
  setInterval(showAges, 1000, document);
  // On a phone the links scroll sideways.
  const current = document.querySelector(".side [aria-current]");
  if (current) current.parentNode.scrollLeft = current.offsetLeft - 120;
  if (isLive() || document.querySelector(".user")) connect();
  if (byId("api-reference")) {
    const requestInterceptor = (request) => ({ ...request, headers: { ...request.headers, "X-CSRFToken": csrfToken() } });
    // The page signs in by its cookie. The line to copy needs a token instead, which the shell fills in.
    const curl = (request) => `curl -X ${request.get("method")} -H "Authorization: Bearer $TOKEN" '${request.get("url").replaceAll("'", "%27")}'`;
    const Curl = ({ React }) => ({
      components: { curl: ({ request }) => React.createElement("pre", { className: "curl microlight" }, curl(request)) },
    });
    SwaggerUIBundle({ url: `${prefix}/api/v1/schema/`, dom_id: "#api-reference", validatorUrl: null, defaultModelsExpandDepth: -1, requestInterceptor, plugins: [Curl] });
  }
});
