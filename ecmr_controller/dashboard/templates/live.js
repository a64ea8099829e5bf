// Fetches the page again and swaps the parts that have changed, so that the rest keep their
// selection, scroll position and open details.
const parts = (page) => [...page.querySelectorAll("main > [id]")];
const served = new Map(parts(document).map((part) => [part.id, part.outerHTML]));

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
  if (response.redirected || response.status === 404) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of parts(page)) {
    if (served.get(part.id) === part.outerHTML) continue;
    served.set(part.id, part.outerHTML);
    const old = document.getElementById(part.id);
    for (const open of old.querySelectorAll("details[open][id]")) {
      part.querySelector(`#${open.id}`)?.setAttribute("open", "");
    }
    old.replaceWith(part);
  }
  document.title = page.title;
  document.body.dataset.refresh = page.body.dataset.refresh;
}

async function keepFresh() {
  while (Number(document.body.dataset.refresh)) {
    await new Promise((wake) => setTimeout(wake, 1000 * document.body.dataset.refresh));
    if (document.hidden) continue;
    document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
}

keepFresh();
