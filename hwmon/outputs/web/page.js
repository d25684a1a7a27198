"use strict";
// The daemon renders everything; this only swaps in a newer copy.
async function refresh() {
  const offline = document.getElementById("offline");
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(8000) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const main = page.querySelector("main");
    for (const old of document.querySelectorAll("details[open]")) {
      page.getElementById(old.id)?.setAttribute("open", "");
    }
    if (!main) throw new Error(reply.statusText);
    // Leave the page alone while someone is selecting a command to copy.
    if (getSelection().isCollapsed) document.querySelector("main").replaceWith(main);
    document.title = page.title;
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  }
}

async function loop() {
  if (!document.hidden) await refresh();
  setTimeout(loop, 2000);
}
setTimeout(loop, 2000);
