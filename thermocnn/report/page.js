// Table sorting and filtering, and copy buttons. All content is readable without JavaScript.
const collator = new Intl.Collator(undefined, { numeric: true });

function parseNumber(text) {
  const fraction = text.match(/^(\d+) of (\d+)$/);
  if (fraction) return fraction[1] / fraction[2];
  const number = text.replace("−", "-").match(/^(?:< )?(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?: |$)/);
  return number ? Number(number[1]) : NaN;
}

// In either direction, numbers sort first, then text, then empty cells.
function sortByColumn(table, heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const cell of heading.parentNode.cells) cell.setAttribute("aria-sort", "none");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const body = table.tBodies[0];
  const rows = [...body.rows].map(row => {
    const text = row.cells[heading.cellIndex].textContent;
    const number = parseNumber(text);
    return { row, text, number, rank: text === "" ? 2 : Number.isNaN(number) ? 1 : 0 };
  });
  rows.sort((a, b) => a.rank - b.rank || sign * (a.rank ? collator.compare(a.text, b.text) : a.number - b.number));
  body.replaceChildren();
  for (const { row } of rows) body.append(row);
}

function addFilter(container, table) {
  const toolbar = document.createElement("p");
  const input = document.createElement("input"), rowCount = document.createElement("span");
  toolbar.className = "filter note";
  input.type = "search";
  input.placeholder = input.ariaLabel = "Show only rows with these words";
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/), rows = [...table.tBodies[0].rows];
    for (const row of rows) {
      const text = [...row.cells].map(cell => cell.textContent).join(" ").toLowerCase();
      row.hidden = !words.every(word => text.includes(word));
    }
    rowCount.textContent = `${rows.filter(row => !row.hidden).length} of ${rows.length}`;
  });
  toolbar.append(input, rowCount);
  container.before(toolbar);
}

for (const container of document.querySelectorAll(".sortable")) {
  const table = container.querySelector("table");
  addFilter(container, table);
  for (const heading of table.tHead.rows[0].cells) {
    heading.tabIndex = 0;
    heading.setAttribute("aria-sort", "none");
    heading.addEventListener("click", () => sortByColumn(table, heading));
    heading.addEventListener("keydown", event => event.key === "Enter" && sortByColumn(table, heading));
  }
}

for (const command of document.querySelectorAll(".command")) {
  const button = document.createElement("button");
  button.textContent = "Copy";
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(command);
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  });
  command.before(" ", button);
}

// Expand <details> when printing, for browsers that lack ::details-content.
addEventListener("beforeprint", () => {
  const closed = [...document.querySelectorAll("details:not([open])")];
  for (const details of closed) details.open = true;
  addEventListener("afterprint", () => closed.forEach(details => (details.open = false)), { once: true });
});
