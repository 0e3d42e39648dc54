const names = new Intl.Collator(undefined, { numeric: true });

function sortBy(header) {
  const table = header.closest("table");
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const rows = [...table.tBodies[0].rows].map((row) => {
    const cell = row.cells[header.cellIndex];
    return { row, key: "value" in cell.dataset ? parseFloat(cell.dataset.value) : cell.textContent.trim() };
  });
  const blank = ({ key }) => key === "" || Number.isNaN(key);
  const compare = (a, b) => (typeof a === "number" ? a - b : names.compare(a, b));
  rows.sort((a, b) => (blank(a) || blank(b) ? blank(a) - blank(b) : sign * compare(a.key, b.key)));
  table.tBodies[0].replaceChildren(...rows.map(({ row }) => row));
}

document.addEventListener("click", ({ target }) => {
  const header = target.closest("th:has(button)");
  if (header) sortBy(header);
  target.closest("td .pictures")?.classList.toggle("enlarged");
});

document.querySelector("#filter")?.addEventListener("input", ({ target }) => {
  for (const row of document.querySelector("#cases tbody").rows) {
    row.hidden = !row.textContent.toLowerCase().includes(target.value.toLowerCase());
  }
});
