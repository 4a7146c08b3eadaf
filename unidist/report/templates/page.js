"use strict";

const state = JSON.parse(document.getElementById("state").textContent);
const search = document.getElementById("search");
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

// Long lists show their first few, and the search looks through all.
for (const list of document.querySelectorAll("[data-shown]")) {
  const items = [...list.children].map((element) => ({ element, text: folded(element.dataset.search) }));
  const more = Object.assign(document.createElement("button"), { className: "more" });
  let limit = Number(list.dataset.shown);
  const show = () => {
    const words = folded(search.value).split(/\s+/);
    let matches = 0;
    for (const { element, text } of items) {
      element.hidden = !words.every((word) => text.includes(word)) || ++matches > limit;
    }
    more.hidden = matches > 0 && matches <= limit;
    more.disabled = matches === 0;
    more.textContent = matches ? `Show all ${matches}` : "No match";
  };
  more.addEventListener("click", () => {
    limit = Infinity;
    show();
  });
  search.addEventListener("input", show);
  (list.closest(".scroll") ?? list).after(more);
  show();
}

const pairsOf = (group) => group.flatMap((first, index) => group.slice(index + 1).map((second) => [first, second]));
const overlap = (first, second) => first.filter((label) => second.includes(label)).length > 1;

// The config's own rules stay, unless a mark contradicts them.
// A mark's `odd` is the one label to take out of a wrong merge; without it, all are kept apart.
function rulesFrom(marks) {
  const force = [];
  const forbid = [];
  for (const [labels, { rule, odd }] of Object.entries(marks)) {
    const group = labels.split(" ").map(Number);
    if (rule === "force") force.push(group);
    else forbid.push(...(odd ? pairsOf(group).filter((pair) => pair.includes(Number(odd))) : [group]));
  }
  const joined = (old, marked, opposed) => {
    const all = [...old.filter((group) => !opposed.some((other) => overlap(group, other))), ...marked];
    return [...new Map(all.map((group) => [String(group), group])).values()];
  };
  return { force: joined(state.force, force, forbid), forbid: joined(state.forbid, forbid, force) };
}

// JSON's strings are YAML's too, but for a few characters that YAML takes for line ends or refuses.
const quoted = (label) =>
  JSON.stringify(state.labels[label]).replace(
    /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

function asYaml(rules) {
  const lines = Object.entries(rules).flatMap(([key, groups]) =>
    groups.length ? [`  ${key}:`, ...groups.map((group) => `    - [${group.map(quoted).join(", ")}]`)] : [],
  );
  return ["unify:", ...lines, ""].join("\n");
}

function setUpMarking(panel) {
  const cards = [...document.querySelectorAll(".marks")].map((marks) => marks.closest(".card"));
  const text = document.getElementById("rule-lines");
  const key = `unidist ${state.key} ${location.pathname}`;
  let marks = {};
  try {
    const saved = JSON.parse(localStorage.getItem(key)) ?? {};
    for (const { dataset } of cards) if (saved[dataset.labels]) marks[dataset.labels] = saved[dataset.labels];
  } catch {} // Without storage, marks last as long as the page.

  const show = () => {
    for (const card of cards) {
      const mark = marks[card.dataset.labels];
      for (const button of card.querySelectorAll("button")) button.ariaPressed = String(button.value === mark?.rule);
      const select = card.querySelector("select");
      if (select) Object.assign(select, { hidden: mark?.rule !== "forbid", value: mark?.odd ?? "" });
    }
    panel.hidden = Object.keys(marks).length === 0;
    text.value = asYaml(rulesFrom(marks));
    try {
      localStorage.setItem(key, JSON.stringify(marks));
    } catch {}
  };
  for (const card of cards) {
    const labels = card.dataset.labels;
    for (const button of card.querySelectorAll("button")) {
      button.addEventListener("click", () => {
        if (marks[labels]?.rule === button.value) delete marks[labels];
        else marks[labels] = { rule: button.value };
        show();
      });
    }
    card.querySelector("select")?.addEventListener("change", ({ target }) => {
      marks[labels].odd = target.value;
      show();
    });
  }
  document.getElementById("copy").addEventListener("click", () => {
    text.select();
    navigator.clipboard?.writeText(text.value);
  });
  document.getElementById("clear").addEventListener("click", () => {
    marks = {};
    show();
  });
  show();
}

const panel = document.getElementById("rules");
if (panel) setUpMarking(panel);
