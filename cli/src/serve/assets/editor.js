// The flow editor: checks the text as it is typed, and reads a file into it.

import { discardDraft, hasDraft, saveDraft } from "./drafts.js";
import { morph } from "./morph.js";
import { cause, drawing, request } from "./server.js";

const MOST_BYTES = 256 * 1024;

let typing = 0;
let checks = 0;

function parts() {
  const [file, source, preview] = ["file", "source", "preview"].map((id) => document.getElementById(id));
  const isOpen = file instanceof HTMLInputElement && source instanceof HTMLTextAreaElement && preview;
  return isOpen && source.form ? { file, source, preview, form: source.form } : undefined;
}

function hasUnsavedText() {
  const source = parts()?.source;
  return source?.value !== source?.defaultValue;
}

/** @param {string} why */
function complain(why) {
  const words = Object.assign(document.createElement("p"), { className: "refusal", textContent: why });
  document.getElementById("verdict")?.replaceChildren(words);
}

async function check() {
  const [editor, number] = [parts(), ++checks];
  if (!editor) return;
  document.getElementById("discard")?.toggleAttribute("hidden", !hasDraft(editor.form));
  const text = { file: editor.file.value, source: editor.source.value };
  const fresh = await request("POST", "/pages/preview", text).then(drawing).catch(cause);
  if (number !== checks) return;
  if (typeof fresh === "string") return complain(fresh);
  // Half-typed text often has no nodes at all. The last picture then stays, rather than flicker.
  const last = editor.preview.querySelector(".canvas");
  if (last && !fresh.querySelector(".canvas") && fresh.querySelector(".problems")) {
    fresh.append(last.cloneNode(true));
    fresh.lastElementChild?.classList.add("stale");
  }
  morph(editor.preview, fresh);
}

/** @param {File} file */
async function load(file) {
  const editor = parts();
  if (file.size > MOST_BYTES) return complain(`${file.name} is larger than 256 KiB.`);
  if (!editor || (hasUnsavedText() && !confirm(`Replace your text with ${file.name}?`))) return;
  try {
    const value = new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
    // A new element, because Undo in the old one would mix the two texts.
    editor.source.replaceWith(Object.assign(editor.source.cloneNode(true), { value }));
  } catch {
    return complain(`${file.name} is not UTF-8; save it as UTF-8.`);
  }
  editor.file.value = file.name;
  saveDraft(editor.form);
  await check();
}

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement && target.id === "upload" && target.files?.length) {
    load(target.files[0]).finally(() => (target.value = ""));
  } else if (target === parts()?.source || target === parts()?.file) {
    document.querySelector(".editor > .refusal")?.replaceChildren();
    clearTimeout(typing);
    typing = setTimeout(check, 200);
  }
});

document.addEventListener("click", ({ target }) => {
  const editor = parts();
  if (!editor || target !== document.getElementById("discard") || !confirm("Discard your changes?")) return;
  discardDraft(editor.form);
  location.reload();
});

// The page comes with the check of the stored text, which a draft has replaced.
document.addEventListener("shown", () => {
  const editor = parts();
  if (editor && hasDraft(editor.form)) check();
});
