// Every page works without this. It keeps pages live, and adds a few conveniences.
"use strict";

const main = document.querySelector("main");
const scrollToEnd = (log) => log && (log.scrollTop = log.scrollHeight);

function isInUse(part) {
  const selection = getSelection();
  const isChoosing = part.contains(document.activeElement) && document.activeElement.matches("select");
  return isChoosing || (!selection.isCollapsed && selection.containsNode(part, true));
}

// Replaces what a part holds, and keeps the reader's place in it.
function update(part, fresh) {
  if (!fresh) return;
  for (const { id } of part.querySelectorAll("details[id][open]")) fresh.querySelector(`#${id}`)?.toggleAttribute("open", true);
  if (part.innerHTML === fresh.innerHTML || isInUse(part)) return;
  const atEnd = part.scrollTop + part.clientHeight >= part.scrollHeight - 8;
  const link = part.contains(document.activeElement) && document.activeElement.getAttribute("href");
  part.replaceChildren(...fresh.childNodes);
  if (link) part.querySelector(`[href="${CSS.escape(link)}"]`)?.focus({ preventScroll: true });
  if (atEnd && part.matches(".log")) scrollToEnd(part);
}

// Fetches the same page again. Its parts marked `data-live` are swapped, and a new `data-state` reloads it.
async function poll() {
  if (!document.hidden) {
    const response = await fetch(location.href).catch(() => null);
    const text = response?.ok ? await response.text().catch(() => null) : null;
    document.querySelector("#offline").hidden = text !== null;
    if (text !== null) {
      const fresh = new DOMParser().parseFromString(text, "text/html");
      if (fresh.querySelector("main")?.dataset.state !== main.dataset.state) return location.reload();
      document.title = fresh.title;
      for (const part of main.querySelectorAll("[data-live]")) update(part, fresh.getElementById(part.id));
    }
  }
  setTimeout(poll, 1000 * main.dataset.poll);
}

function selectLine(number) {
  const editor = document.querySelector("textarea");
  const lines = editor.value.split("\n");
  const start = lines.slice(0, number - 1).reduce((length, line) => length + line.length + 1, 0);
  editor.focus();
  editor.setSelectionRange(start, start + (lines[number - 1] ?? "").length);
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.line) selectLine(Number(target.dataset.line));
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
  const search = document.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

// Browsers give the clipboard only to HTTPS and to localhost.
for (const code of navigator.clipboard ? document.querySelectorAll(".snippet pre") : []) {
  const button = Object.assign(document.createElement("button"), { textContent: "Copy", className: "small" });
  button.onclick = () => navigator.clipboard.writeText(code.textContent).then(() => (button.textContent = "Copied"));
  code.previousElementSibling.append(button);
}

for (const boxes of document.querySelectorAll("svg[data-pixels]")) {
  const picture = boxes.previousElementSibling;
  const scale = () => boxes.setAttribute("viewBox", `0 0 ${picture.naturalWidth} ${picture.naturalHeight}`);
  picture.decode().then(scale, () => boxes.remove());
}

const log = document.querySelector(".log");
scrollToEnd(log);
log?.closest("details")?.addEventListener("toggle", () => scrollToEnd(log));
const firstFault = document.querySelector("[data-line]");
if (firstFault) selectLine(Number(firstFault.dataset.line));
if (main.dataset.poll) setTimeout(poll, 1000 * main.dataset.poll);
