// The issue list: filters that live in the URL, and changes to the selected rows.

import { on } from "./controls.js";
import { visit } from "./live.js";

const TYPING_MS = 180;
let typing;

function applyFilters(form, options) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  visit(query.size ? `?${query}` : location.pathname, options);
}

on("input", "[data-filters]", (form, { target }) => {
  clearTimeout(typing);
  if (target.type === "search") typing = setTimeout(applyFilters, TYPING_MS, form, { replace: true });
  else applyFilters(form);
});
on("submit", "[data-filters]", (form, event) => {
  event.preventDefault();
  applyFilters(form, { replace: true });
});

const boxes = () => [...document.querySelectorAll("input[name=issue]")];

function countPicked() {
  const all = document.getElementById("pick-all");
  if (!all) return;
  const picked = boxes().filter((box) => box.checked).length;
  document.getElementById("picked").textContent = `${picked} selected`;
  all.checked = picked === boxes().length;
  all.indeterminate = picked > 0 && !all.checked;
  if (!picked) document.querySelector("[name=everything]:checked")?.click();
}

export function pickAll(picked) {
  for (const box of boxes()) box.checked = picked;
  countPicked();
}

on("change", "#pick-all", (all) => pickAll(all.checked));
on("change", "input[name=issue]", countPicked);
document.addEventListener("refreshed", countPicked);

function changePicked(control) {
  const { change, value } = control.form.elements;
  [change.value, value.value] = [control.dataset.change, control.value];
  control.form.requestSubmit();
  if (control.matches("select")) control.selectedIndex = 0;
}

on("change", "select[data-change]", changePicked);
on("click", "button[data-change]", changePicked);
on("keydown", "input[data-change]", (input, event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  changePicked(input);
});

if (location.hash === "#search") document.getElementById("search")?.focus();
