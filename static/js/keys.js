import { pickAll } from "./list.js";

const byId = (id) => document.getElementById(id);
const currentRow = () => document.activeElement.closest("[data-row]");

function step(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const row = rows[currentRow() ? rows.indexOf(currentRow()) + by : 0];
  row?.querySelector("a").focus({ preventScroll: true });
  row?.scrollIntoView({ block: "nearest" });
}

const KEYS = {
  j: () => step(1),
  k: () => step(-1),
  x: () => currentRow()?.querySelector("input[name=issue]")?.click(),
  c: () => byId("go-new")?.click(),
  "/": () => (byId("search") ? byId("search").select() : location.assign(`${byId("go-issues").href}#search`)),
  "?": () => byId("keys").showModal(),
  Escape: () => pickAll(false),
};

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const withModifier = event.ctrlKey || event.metaKey;
  if (key === "Enter" && withModifier) return target.form?.requestSubmit();
  if (withModifier || event.altKey || !byId("page") || document.querySelector("dialog[open]")) return;
  if (target.matches("input:not([type=checkbox]), textarea, select")) {
    if (key !== "Escape") return;
    target.blur();
  } else if (Object.hasOwn(KEYS, key)) {
    KEYS[key]();
  } else {
    return;
  }
  event.preventDefault();
});
