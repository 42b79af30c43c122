// The frame around the views: who is signed in, what their role is offered, and which view the address names.

import { get, token } from "./api.js";
import { audit } from "./audit.js";
import { catalog } from "./catalog.js";
import { decisions } from "./decisions.js";
import { fill, h, icon } from "./dom.js";
import { search } from "./search.js";
import { Session } from "./session.js";
import { brand, signIn } from "./sign-in.js";
import { statistics } from "./statistics.js";
import { attempt, empty, heading, iconButton } from "./widgets.js";

// A role lands on the first that it may use.
const VIEWS = [
  { id: "search", title: "Search", right: "search", draw: search },
  { id: "decisions", title: "Decisions", right: "read_decisions", draw: decisions },
  { id: "statistics", title: "Statistics", right: "read_releases", draw: statistics },
  { id: "catalog", title: "Catalog", right: "catalog", draw: catalog },
  { id: "audit", title: "Audit log", right: "read_audit", draw: audit },
];
const THEME = "hushlake.theme";
let session = null;

function enter(me) {
  session = new Session(me);
  drawFrame();
}

/** The owner can edit a role while its tab is open. Redraw if its rights or tables changed. */
async function refreshRole() {
  const current = session;
  if (!current) return;
  const update = async () => {
    const me = await get("v1/me");
    if (session !== current || JSON.stringify(me) === JSON.stringify(current.me)) return;
    current.me = me;
    drawFrame();
  };
  await attempt(update, () => {}); // The view's own request reports an outage.
}

function drawFrame() {
  const { me } = session;
  const link = (view) => h("a", { href: `#/${view.id}` }, icon(view.id), view.title);
  const main = h("main", { tabindex: -1 });
  const sidebar = h(
    "header.sidebar",
    brand(),
    h("nav", { "aria-label": "Views" }, offered().map(link)),
    h(
      "div.account",
      h("div", h("strong", me.name), h("small", me.role)),
      iconButton("theme", "Switch between light and dark", switchTheme),
      iconButton("leave", "Sign out", signOut),
    ),
  );
  fill(
    document.body,
    h("button.skip.button", { onclick: () => main.focus() }, "Skip to content"),
    sidebar,
    main,
  );
  show();
}

const offered = () => VIEWS.filter((view) => session.may(view.right));

function show() {
  if (!session) return;
  const [, id, part = ""] = location.hash.split("/");
  const view = offered().find((each) => each.id === id) ?? offered()[0];
  const main = document.querySelector("main");
  if (!view) {
    const hint = "The owner can grant rights such as `search` or `read_releases` in `hushlake.toml`.";
    return fill(main, heading("Welcome"), empty("This role has nothing to see here", hint));
  }
  if (view.id !== id) history.replaceState(null, "", `#/${view.id}`);
  for (const link of document.querySelectorAll(".sidebar nav a")) {
    link.ariaCurrent = link.hash === `#/${view.id}` ? "page" : null;
  }
  document.title = `${view.title} · hushlake`;
  const stays = main.dataset.view === view.id;
  main.dataset.view = view.id;
  // Unlike decodeURIComponent, this takes a malformed escape.
  fill(main, view.draw(session, view.id === id ? new URLSearchParams(`part=${part}`).get("part") : ""));
  main.querySelector("h1").focus({ preventScroll: stays });
}

function leave(reason) {
  session = null;
  token.forget();
  document.title = "Sign in · hushlake";
  fill(document.body, signIn(enter, reason));
  document.querySelector("input").focus();
}

function signOut() {
  history.replaceState(null, "", location.pathname);
  leave();
}

function switchTheme() {
  const now =
    localStorage.getItem(THEME) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  localStorage.setItem(THEME, now === "dark" ? "light" : "dark");
  applyTheme();
}

const applyTheme = () => (document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "");

addEventListener("hashchange", show);
addEventListener("access-refused", refreshRole);
addEventListener(
  "token-refused",
  () => session && leave("Your token is no longer valid. Sign in with another."),
);
addEventListener("keydown", (event) => {
  const box = document.querySelector("[role=search] input");
  if (event.key === "/" && box && !event.target.matches("input, select, textarea")) {
    event.preventDefault();
    box.focus();
  }
});

applyTheme();
if (token.get()) attempt(async () => enter(await get("v1/me")), leave);
else leave();
