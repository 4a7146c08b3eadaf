"use strict";

const state = JSON.parse(document.getElementById("state").textContent);
const byId = (id) => document.getElementById(id);
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function download(name, text) {
  element("a", { href: URL.createObjectURL(new Blob([text])), download: name }).click();
}

// A long list shows its first few items, and those that are kept in view. A search looks through all.
class List {
  constructor(parent) {
    this.parent = parent;
    this.limit = Number(parent.dataset.shown) || Infinity;
    this.items = [...parent.children].map((item) => ({ item, text: folded(item.dataset.search) }));
    this.more = element("button", { className: "more" });
    this.more.addEventListener("click", () => {
      this.limit = Infinity;
      filterLists();
    });
    (parent.closest(".scroll") ?? parent).after(this.more);
  }

  filter(words) {
    this.hits = 0;
    for (const { item, text } of this.items) {
      const isHit = words.every((word) => text.includes(word));
      item.hidden = !isHit || (++this.hits > this.limit && !item.matches(".marked, .visited"));
    }
    this.more.hidden = this.hits <= this.limit;
    this.more.textContent = `Show all ${this.hits}`;
  }
}

const lists = [...document.querySelectorAll("[data-shown]")].map((parent) => new List(parent));

// During a search, only the parts of the page that have hits are left.
function filterLists() {
  const query = byId("search").value.trim();
  for (const list of lists) list.filter(folded(query).split(/\s+/));
  for (const part of document.querySelectorAll("section, [data-searched]")) {
    part.hidden = query !== "" && !lists.some((list) => list.hits && part.contains(list.parent));
  }
  const hits = lists.reduce((sum, list) => sum + list.hits, 0);
  byId("hits").textContent = query && `${hits || "No"} ${hits === 1 ? "match" : "matches"} for “${query}”`;
}

byId("search").addEventListener("input", () => {
  filterLists();
  scrollTo(0, 0);
});

// A link's target may be hidden by a search, or lie beyond the shown part of its list.
document.addEventListener("click", ({ target }) => {
  const link = target.closest('a[href^="#"]');
  if (!link) return;
  byId("search").value = "";
  byId(link.hash.slice(1))?.classList.add("visited");
  filterLists();
});

// Only a table that is too wide scrolls in a box of its own. The others keep their headers under the bar.
for (const box of document.querySelectorAll(".scroll")) {
  const table = box.firstElementChild;
  const fitting = new ResizeObserver(() => box.classList.toggle("fits", table.offsetWidth <= box.offsetWidth));
  for (const part of [table, document.body]) fitting.observe(part);
}

const bar = document.querySelector("nav");
new ResizeObserver(() => document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`)).observe(bar);
filterLists();
