// Accepting and rejecting suggestions. The browser stores only the changes to the config's file of decisions.
{
  const { columns, shown, saved, fileName, format } = state.audit;
  const storageKey = `unidist decisions ${location.pathname}`;
  const idOf = (row) => JSON.stringify(row.filter((_, column) => !["score", "categories"].includes(columns[column])));
  const inFile = Object.fromEntries(saved.map(([row, decision]) => [idOf(row), { row, decision }]));
  let changes = {}; // A decision that was taken back is empty.

  const all = () => ({ ...inFile, ...changes });

  function read() {
    try {
      changes = JSON.parse(localStorage.getItem(storageKey)) ?? {};
    } catch {} // Without storage, decisions last as long as the page.
  }

  function store() {
    const differs = ([id, { decision }]) => decision !== (inFile[id]?.decision ?? "");
    changes = Object.fromEntries(Object.entries(changes).filter(differs));
    try {
      localStorage.setItem(storageKey, JSON.stringify(changes));
    } catch {}
  }

  function show() {
    const decisions = all();
    for (const card of document.querySelectorAll("[data-suggestion]")) {
      const decision = decisions[idOf(shown[card.dataset.suggestion])]?.decision;
      card.classList.toggle("marked", Boolean(decision));
      for (const button of card.querySelectorAll("button")) button.ariaPressed = button.value === decision;
    }
    const count = (answer) => Object.values(decisions).filter(({ decision }) => decision === answer).length;
    const unsaved = Object.keys(changes).length;
    byId("decided").textContent =
      `${count("accept")} accepted, ${count("reject")} rejected` + (unsaved ? `; ${unsaved} not yet in the config's file` : "");
    filterLists();
  }

  // A spreadsheet would run text that starts like a formula.
  const cell = (value) =>
    typeof value === "string" ? `"${value.replace(/^(?='*\s*[=+@-])(?![+-][\d.]+$)/, "'").replaceAll('"', '""')}"` : value;

  byId("audit").addEventListener("click", ({ target }) => {
    const card = target.closest("button[value]")?.closest("[data-suggestion]");
    if (!card) return;
    read();
    const row = shown[card.dataset.suggestion];
    changes[idOf(row)] = { row, decision: all()[idOf(row)]?.decision === target.value ? "" : target.value };
    store();
    show();
  });

  byId("save-decisions").addEventListener("click", () => {
    const rows = Object.values(all()).filter(({ decision }) => decision);
    const cells = (row) => columns.map((_, column) => cell(row[column] ?? "")); // An earlier page stored fewer.
    const lines = [[...columns, "decision", "format"], ...rows.map(({ row, decision }) => [...cells(row), decision, format])];
    download(fileName, lines.map((line) => `${line.join(",")}\n`).join(""));
  });

  addEventListener("storage", () => {
    read();
    show();
  });
  read();
  store();
  show();
}
