// Rules as the rules file has them. A rule is {kind, labels}; in one on parents, the child comes first.

const reference = (label) => state.labels[label].reference;
const pairsOf = (group) => group.flatMap((first, index) => group.slice(index + 1).map((second) => [first, second]));

function inWords({ kind, labels, name }) {
  const [first, second] = labels.map(reference);
  const all = new Intl.ListFormat("en-GB").format(labels.map(reference));
  return {
    force: `${all} are one class`,
    forbid: `${all} stay apart`,
    names: `the class of ${first} is called ${name}`,
    parents: `${first} is a kind of ${second}`,
    forbid_parents: `${first} is not a kind of ${second}`,
  }[kind];
}

// Say why unidist would refuse these rules, or return "".
function contradiction(rules) {
  const of = (kind) => rules.filter((rule) => rule.kind === kind);
  const forced = new Map();
  for (const { labels } of of("force")) {
    const group = [...new Set(labels.flatMap((label) => forced.get(label) ?? label))];
    for (const label of group) forced.set(label, group);
  }
  const classOf = (label) => forced.get(label)?.[0] ?? label;
  const together = ([first, second]) => first !== second && classOf(first) === classOf(second);

  const parents = Map.groupBy(of("parents"), ({ labels }) => classOf(labels[0]));
  const isAbove = (child, ancestor) => {
    const reached = new Set([classOf(child)]);
    for (const lower of reached) {
      for (const { labels } of parents.get(lower) ?? []) reached.add(classOf(labels[1]));
    }
    return reached.has(classOf(ancestor));
  };

  for (const group of new Set(forced.values())) {
    const twins = pairsOf(group).find(([first, second]) => state.labels[first].dataset === state.labels[second].dataset);
    if (twins) return `${twins.map(reference).join(" and ")} would share a class, which holds one label of each data set`;
  }
  const names = new Map(of("names").map(({ labels, name }) => [labels[0], name]));
  const shareName = ([first, second]) => names.has(first) && names.get(first) === names.get(second);
  const namesClash = (label, name) => forced.get(label)?.some((other) => (names.get(other) ?? name) !== name);
  const broken =
    of("forbid").find(({ labels }) => pairsOf(labels).some(together)) ??
    of("parents").find(({ labels: [child, parent] }) => isAbove(parent, child)) ??
    of("forbid_parents").find(({ labels }) => !together(labels) && isAbove(...labels)) ??
    of("names").find(({ labels, name }) => namesClash(labels[0], name));
  if (broken) return `“${inWords(broken)}” cannot hold with the others`;
  const parted = [...of("forbid"), ...of("parents")].flatMap(({ labels }) => pairsOf(labels)).find(shareName);
  return parted ? `${parted.map(reference).join(" and ")} would be two classes of one name` : "";
}

// JSON's strings are YAML's too, but for a few characters that YAML takes for line ends or refuses.
const quoted = (text) =>
  JSON.stringify(text).replace(
    /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

function asYaml(rules) {
  const listed = (labels) => `[${[...new Set(labels)].map((label) => quoted(reference(label))).join(", ")}]`;
  const lines = [`format: ${state.format}`];
  for (const [kind, ofKind] of Map.groupBy(rules, (rule) => rule.kind)) {
    lines.push(`${kind}:`);
    if (kind === "force" || kind === "forbid") {
      lines.push(...new Set(ofKind.map(({ labels }) => `  - ${listed(labels)}`)));
      continue;
    }
    for (const [label, ofLabel] of Map.groupBy(ofKind, ({ labels }) => labels[0])) {
      const value = kind === "names" ? quoted(ofLabel[0].name) : listed(ofLabel.map(({ labels }) => labels[1]));
      lines.push(`  ${quoted(reference(label))}: ${value}`);
    }
  }
  return `${lines.join("\n")}\n`;
}
