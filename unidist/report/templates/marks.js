// A mark is {choice, rules}, under the id of its card. Each rule of the rules file is a mark too, without a choice.
// The browser stores only the changes to that file: a new mark, or null for a rule that was dropped.

const ruleId = ({ kind, labels }) => `${kind} ${kind.endsWith("parents") ? labels : labels.toSorted()}`;
const rulesOf = (marks) => [...marks.values()].flatMap((mark) => mark.rules);
const markInWords = (mark) => mark.rules.map(inWords).join("; ");

class Marks {
  #key = `unidist marks ${state.key} ${location.pathname}`;
  #saved = new Map(state.fileRules.map((rule) => [ruleId(rule), { rules: [rule] }]));
  #changes = {};
  #history = []; // for each step, what its ids held before

  constructor(onChange) {
    this.onChange = onChange;
    // A page of a later run forgets the marks that its rules file holds. Saving from this one would then lose them.
    addEventListener("storage", ({ key }) => (key === `${this.#key} file` ? location.reload() : onChange(this.#read())));
    this.#store(`${this.#key} file`, state.fileRules);
    this.#read();
    this.#forgetSavedChanges();
  }

  get all() {
    const unchanged = [...this.#saved].filter(([id]) => !(id in this.#changes));
    return new Map([...unchanged, ...Object.entries(this.#changes).filter(([, mark]) => mark)]);
  }

  get unsaved() {
    return Object.keys(this.#changes).length;
  }

  get canUndo() {
    return this.#history.length > 0;
  }

  // The newest mark wins over those that contradict it, and the config wins over all. Return what the person should know.
  set(id, mark) {
    this.#read();
    const refusal = contradiction(mark.rules) || contradiction([...state.configRules, ...mark.rules]);
    if (refusal) return `Not marked: ${refusal}.${contradiction(mark.rules) ? "" : " Change the config's rules first."}`;
    const before = this.all;
    const dropped = this.#contradicted(new Map([...[...before].filter(([other]) => other !== id), [id, mark]]));
    this.#step({ ...this.#without(dropped), [id]: mark });
    const words = dropped.map((other) => `“${markInWords(before.get(other))}”`);
    return dropped.length ? `This replaces ${words.join(" and ")}, which contradicted it. Undo brings that back.` : "";
  }

  remove(id) {
    this.#read();
    this.#step(this.#without([id]));
  }

  clear() {
    this.#read();
    this.#step(Object.fromEntries(Object.keys(this.#changes).map((id) => [id, undefined])));
  }

  undo() {
    this.#read();
    this.#apply(this.#history.pop());
    this.onChange();
  }

  #step(changes) {
    this.#history.push(Object.fromEntries(Object.keys(changes).map((id) => [id, this.#changes[id]])));
    this.#apply(changes);
    this.onChange();
  }

  // Another tab, or a new config, may have changed the ground under these changes, so they are checked again.
  #apply(changes) {
    const write = (entries) => {
      for (const [id, mark] of Object.entries(entries)) {
        delete this.#changes[id];
        if (mark !== undefined) this.#changes[id] = mark;
      }
    };
    write(changes);
    write(this.#without(this.#contradicted(this.all)));
    this.#store(this.#key, this.#changes);
  }

  #store(key, value) {
    try {
      localStorage.setItem(key, JSON.stringify(value));
    } catch {} // Without storage, marks last as long as the page.
  }

  #read() {
    try {
      this.#changes = JSON.parse(localStorage.getItem(this.#key)) ?? {};
    } catch {}
  }

  #without(ids) {
    return Object.fromEntries(ids.map((id) => [id, this.#saved.has(id) ? null : undefined]));
  }

  // Return the ids of the marks that cannot hold beside the config's rules and the newer marks.
  #contradicted(marks) {
    if (!contradiction([...state.configRules, ...rulesOf(marks)])) return [];
    const kept = [...state.configRules];
    const dropped = [];
    for (const [id, mark] of [...marks].reverse()) {
      if (contradiction([...kept, ...mark.rules])) dropped.push(id);
      else kept.push(...mark.rules);
    }
    return dropped;
  }

  #forgetSavedChanges() {
    const isSaved = ([id, mark]) => (mark ? mark.rules.every((rule) => this.#saved.has(ruleId(rule))) : !this.#saved.has(id));
    this.#apply(Object.fromEntries(Object.entries(this.#changes).filter(isSaved).map(([id]) => [id, undefined])));
  }
}
