// htmx posts the forms. A refusal appears beside what was typed; a success refreshes the page.

import { refresh } from "./live.js";

const TOAST_MS = 5000;
const toasts = document.getElementById("toasts");

function fadeToast() {
  const toast = toasts.querySelector(".toast:not(.stays)");
  if (toast) setTimeout(() => toast.remove(), toast.matches(".bad") ? 2 * TOAST_MS : TOAST_MS);
}

function complain(form, text) {
  const slot = form.querySelector(".error");
  if (slot) {
    slot.textContent = text;
    slot.scrollIntoView({ block: "nearest" });
  } else {
    toasts.replaceChildren(Object.assign(document.createElement("div"), { className: "toast bad", textContent: text }));
    fadeToast();
  }
}

function whyRefused(xhr) {
  if (xhr.getResponseHeader("Content-Type")?.startsWith("text/plain")) return xhr.responseText;
  return xhr.status ? `The server answered ${xhr.status}. Reload the page, and try again.` : "The server cannot be reached.";
}

function forget(form) {
  delete form.dataset.edited;
  if (!form.matches("[hx-trigger=change]")) form.reset();
}

document.addEventListener("input", ({ target }) => {
  if (target.form?.matches("[hx-post]:not(.bulk)")) target.form.dataset.edited = "";
});

document.addEventListener("htmx:beforeRequest", ({ target: form, detail: { xhr } }) => {
  form.querySelector(".error")?.replaceChildren();
  // On the request, not on the form, which the answer may already have replaced.
  xhr.addEventListener("loadend", () => settle(form, xhr));
});

function settle(form, xhr) {
  if (xhr.status !== 200) {
    complain(form, whyRefused(xhr));
    if (form.matches("[hx-trigger=change]")) {
      delete form.dataset.edited;
      form.reset();
    }
  } else if (!xhr.getResponseHeader("HX-Redirect") && !form.hasAttribute("hx-target")) {
    forget(form);
    form.closest("dialog")?.close();
    fadeToast();
    refresh();
  }
}

document.addEventListener("close", ({ target }) => target.querySelectorAll("form").forEach(forget), true);

fadeToast();
