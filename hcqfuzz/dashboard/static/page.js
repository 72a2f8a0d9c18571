// Keeps the page up to date, and serves its few buttons. Everything else works without it.
const root = document.documentElement;
const served = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));

function replace(part, fresh) {
  const selection = getSelection();
  if (served.get(part.id) === fresh.innerHTML || (!selection.isCollapsed && selection.containsNode(part, true))) return;
  const focused = part.contains(document.activeElement) && document.activeElement;
  const scrollers = (parent) => [...parent.querySelectorAll(".scroll, .log")];
  const places = scrollers(part).map((box) => [box.scrollLeft, box.scrollTop]);
  served.set(part.id, fresh.innerHTML);
  part.replaceChildren(...fresh.childNodes);
  scrollers(part).forEach((box, index) => box.scrollTo(...(places[index] ?? [0, 0])));
  if (focused) {
    const same = (other) => other.id === focused.id && other.getAttribute("href") === focused.getAttribute("href");
    [...part.querySelectorAll(focused.tagName)].find(same)?.focus({ preventScroll: true });
  }
}

async function refresh() {
  if (!document.hidden) {
    const response = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(20000) })
      .catch(() => null);
    const html = response?.ok && (await response.text().catch(() => null));
    document.getElementById("offline").hidden = Boolean(html);
    const fresh = new DOMParser().parseFromString(html || "", "text/html");
    for (const part of document.querySelectorAll("[data-live]")) {
      if (fresh.getElementById(part.id)) replace(part, fresh.getElementById(part.id));
    }
  }
  setTimeout(refresh, 1000 * document.body.dataset.refresh);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) {
    // The clipboard API is missing on a plain http address other than localhost. This works on all.
    getSelection().selectAllChildren(target.previousElementSibling);
    if (document.execCommand("copy")) {
      getSelection().removeAllRanges();
      target.textContent = "Copied";
      setTimeout(() => (target.textContent = "Copy"), 2000);
    }
  } else if (target.id === "theme") {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = localStorage.theme = dark ? "light" : "dark";
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});

if (localStorage.theme) root.dataset.theme = localStorage.theme;
const failure = document.querySelector(".log .at");
if (failure) failure.parentElement.scrollTop = failure.offsetTop - failure.parentElement.clientHeight * 0.6;
if (+document.body.dataset.refresh) setTimeout(refresh, 1000 * document.body.dataset.refresh);
