// Keyboard shortcuts. An element names its own with `data-key`.

let previous = "";

/** @param {number} step */
function move(step) {
  /** @type {NodeListOf<HTMLElement>} */
  const all = document.querySelectorAll("[data-row], .call > summary, .file > summary");
  const rows = [...all];
  const place = rows.findIndex((row) => row === document.activeElement);
  const isSeen = (/** @type {HTMLElement} */ row) => {
    const { left, top, height } = row.getBoundingClientRect();
    return row.contains(document.elementFromPoint(left + 2, top + height / 2));
  };
  const next = place < 0 ? (step > 0 ? rows.find(isSeen) : rows.findLast(isSeen)) : rows[place + step];
  next?.focus();
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (target instanceof HTMLElement && target.matches("input, textarea, select")) {
    if (key === "Escape") target.blur();
    return;
  }
  // Ctrl and Alt together are AltGr, with which some keyboards type a bracket.
  if (event.metaKey || event.ctrlKey !== event.altKey) return;
  /** @type {NodeListOf<HTMLElement>} */
  const keyed = document.querySelectorAll("[data-key]");
  const element = [...keyed].find(({ dataset }) => dataset.key === (previous === "g" ? `g ${key}` : key));
  previous = key;
  if (element?.matches("input, textarea")) element.focus();
  else if (element) element.click();
  else if (key === "j" || key === "k") move(key === "j" ? 1 : -1);
  else return;
  event.preventDefault();
});
