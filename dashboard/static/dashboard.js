// Keeps the page fresh over the socket. Every page works without this script.
"use strict";

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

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

const SILENCE = 20000; // the server speaks at least every 7 seconds
let failures = 0;

function report(state, warning) {
  if (byId("connection").textContent !== state) byId("connection").textContent = state;
  byId("connection").className = state.toLowerCase();
  if (byId("banner").textContent !== warning) byId("banner").textContent = warning;
  byId("banner").hidden = !warning;
}

function connect() {
  const watch = encodeURIComponent(location.pathname + location.search);
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}/ws/?watch=${watch}`);
  let watchdog = setTimeout(lost, SILENCE);
  let cause = "the connection is lost";

  async function lost() {
    clearTimeout(watchdog);
    socket.onclose = socket.onmessage = null;
    socket.close();
    // A script cannot see why a handshake was refused, so ask.
    const answer = await fetch(location.href, { method: "HEAD", signal: AbortSignal.timeout(3000) }).catch(() => null);
    if (answer?.status === 401) return location.reload();
    if (answer?.status === 503) cause = "the Kubernetes API server cannot be reached";
    report("Reconnecting", `This page is not live: ${cause}. It shows what was last known, and keeps trying.`);
    setTimeout(connect, Math.min(5000, 250 * 2 ** failures++) * (0.5 + Math.random() / 2));
  }

  socket.onclose = lost;
  socket.onmessage = ({ data }) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(lost, SILENCE);
    const message = JSON.parse(data);
    if (message.type !== "update") return;
    failures = 0;
    show(message.html);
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

async function act(button) {
  const done = button.dataset.done;
  try {
    const url = `/api/v1${button.getAttribute("formaction")}`;
    const answer = await (await fetch(url, { method: "POST", headers: { "X-CSRFToken": csrfToken() } })).json();
    toast(answer.error?.message ?? (answer.eventRecorded ? done : `${done} No Event was left: you may not create one.`));
  } catch {
    toast("The server did not answer. Check the object before you try again.");
  }
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button?.dataset.done) {
    event.preventDefault();
    act(button);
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

// Empty fields stay out of the URL.
document.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

for (const type of ["selectionchange", "focusout"]) {
  document.addEventListener(type, () => setTimeout(() => latest && show(latest)));
}

document.addEventListener("DOMContentLoaded", () => {
  showAges(document);
  setInterval(showAges, 1000, document);
  // On a phone the links scroll sideways.
  const current = document.querySelector(".side [aria-current]");
  if (current) current.parentNode.scrollLeft = current.offsetLeft - 120;
  if (byId("view")?.hasAttribute("data-live")) connect();
  if (byId("api-reference")) {
    const requestInterceptor = (request) => ({ ...request, headers: { ...request.headers, "X-CSRFToken": csrfToken() } });
    SwaggerUIBundle({ url: "/api/v1/schema/", dom_id: "#api-reference", validatorUrl: null, defaultModelsExpandDepth: -1, requestInterceptor });
  }
});
