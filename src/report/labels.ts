/** Short forms of names and sizes for a picture. Texts that differ keep short forms that differ. */

export interface Abbreviations {
  /** The short form of one of the texts that were given. Any other text comes back as it is. */
  short(text: string): string;
  /** What each abbreviation stands for, in the order of first use. */
  readonly legend: readonly (readonly [short: string, full: string])[];
}

const MAX_NAME = 44;
const MAX_SYMBOL = 12;
const MAX_EXPRESSION = 16;

/** A shorter prefix is not worth a line of the legend. */
const MIN_PREFIX = 6;
const PREFIX_MARK = "~";

/** Cuts the middle out of a long text, since names differ more at their ends. */
export function cutMiddle(text: string, limit = MAX_NAME): string {
  const characters = [...text];
  if (characters.length <= limit) return text;
  const tail = Math.floor(limit / 2);
  return [...characters.slice(0, limit - tail - 1), "…", ...characters.slice(-tail)].join("");
}

/** Gives out labels, and numbers one that is taken. */
function labelDealer(taken: Set<string>, numbered: (label: string, number: number) => string) {
  const numbers = new Map<string, number>();
  return (wanted: string): string => {
    let label = wanted;
    while (taken.has(label)) {
      const number = (numbers.get(wanted) ?? 1) + 1;
      numbers.set(wanted, number);
      label = numbered(wanted, number);
    }
    taken.add(label);
    return label;
  };
}

/** The longest run of scopes that over half of the names start with, up to and with its last separator. */
function commonPrefix(names: readonly string[]): string {
  // In sorted order, names with one prefix are neighbours, so a majority spans half of the list.
  const sorted = names.toSorted();
  const span = Math.max(1, Math.floor(sorted.length / 2));
  let best = "";
  for (let first = 0; first + span < sorted.length; first++) {
    const [a, b] = [sorted[first], sorted[first + span]];
    let shared = 0;
    while (shared < a.length - 1 && a[shared] === b[shared]) shared++;
    const common = a.slice(0, shared);
    // Where slashes part the scopes, a dot belongs to its scope, as in "layers.0".
    const end = common.lastIndexOf(a.includes("/") ? "/" : ".") + 1;
    if (end > best.length) best = common.slice(0, end);
  }
  return best.length >= MIN_PREFIX ? best : "";
}

/** A name's scopes, each with its separator, and which of them its label must show. */
interface Path {
  readonly name: string;
  readonly parts: readonly string[];
  readonly pinned: Set<number>;
}

/** Leaves out scopes until the name fits: the outermost first, and those with a number last. */
function labelOf({ parts, pinned }: Path, limit: number): string {
  const shown = parts.map((part) => cutMiddle(part, limit));
  const optional = [...parts.keys()].filter((place) => place < parts.length - 1 && !pinned.has(place));
  const rank = (place: number) => Number(/\d/.test(parts[place]));
  const omitted = new Set<number>();
  let length = shown.reduce((sum, part) => sum + part.length, 0);
  for (const place of optional.sort((a, b) => rank(a) - rank(b))) {
    if (length <= limit) break;
    if (parts[place].length <= 2) continue;
    // A run of omitted scopes shows as one ellipsis and one separator.
    length += 2 * (1 - Number(omitted.has(place - 1)) - Number(omitted.has(place + 1))) - shown[place].length;
    omitted.add(place);
  }
  return shown
    .map((part, place) => (!omitted.has(place) ? part : omitted.has(place + 1) ? "" : `…${part.at(-1)}`))
    .join("");
}

/** How many scopes a label may get back to tell it from others. After that, a number does so. */
const MAX_PINNED = 4;

function pinDifferences(paths: readonly Path[], limit: number): void {
  const alike = new Map<string, Path[]>();
  for (const path of paths) {
    const label = labelOf(path, limit);
    if (!alike.has(label)) alike.set(label, []);
    alike.get(label)?.push(path);
  }
  for (const group of alike.values()) {
    const place = group[0].parts.findIndex(
      (part, at) => !group[0].pinned.has(at) && group.some(({ parts }) => parts[at] !== part),
    );
    if (place >= 0) for (const { pinned } of group) pinned.add(place);
  }
}

/** Names of nodes, with "~" for the prefix that most share, and "…" for scopes that do not fit in about `limit`. */
export function abbreviateNames(names: Iterable<string>, limit = MAX_NAME): Abbreviations {
  const all = [...new Set(names)];
  const prefix = commonPrefix(all);
  const paths = all.map((name): Path => {
    const rest = prefix && name.startsWith(prefix) ? PREFIX_MARK + name.slice(prefix.length - 1) : name;
    return { name, parts: rest.split(name.includes("/") ? /(?<=\/)/ : /(?<=\.)/), pinned: new Set() };
  });
  for (let round = 0; round < MAX_PINNED; round++) pinDifferences(paths, limit);
  const deal = labelDealer(new Set(), (label, number) => `${label} (${number})`);
  const labels = new Map(paths.map((path) => [path.name, deal(labelOf(path, limit))]));
  return { short: (name) => labels.get(name) ?? name, legend: prefix ? [[PREFIX_MARK, prefix.slice(0, -1)]] : [] };
}

/** A symbol, or the name of a function, as `D.format` writes them. */
const SYMBOL = /`[^`]*`|[A-Za-z_]\w*/g;

/** "past_sequence_length" as "PSL", and "DynamicDimension.12" as "DD12". */
function initialsOf(symbol: string): string {
  const letters = symbol.match(/(?<![A-Za-z\d])[A-Za-z]|(?<=[a-z])[A-Z]/g) ?? ["S"];
  const number = /(?<!\d)(\d{1,4})`?$/.exec(symbol)?.[1] ?? "";
  return letters.slice(-3).join("").toUpperCase() + number;
}

/** Sizes as `D.format` writes them. A long symbol becomes its initials, and a long expression E1, E2 and so on. */
export function abbreviateSizes(sizes: Iterable<string>): Abbreviations {
  const all = [...new Set(sizes)].filter((size) => !/^-?\d+$/.test(size));
  const deal = labelDealer(new Set(all.flatMap((size) => size.match(SYMBOL) ?? [])), (label, n) => `${label}_${n}`);
  const symbols = new Map<string, string>();
  function shortSymbol(symbol: string): string {
    if (symbol.length > MAX_SYMBOL && !symbols.has(symbol)) symbols.set(symbol, deal(initialsOf(symbol)));
    return symbols.get(symbol) ?? symbol;
  }
  const labels = new Map(all.map((size) => [size, size.replace(SYMBOL, shortSymbol)]));
  const expressions: [string, string][] = [];
  for (const [size, expression] of labels) {
    if (expression.length <= MAX_EXPRESSION) continue;
    const label = deal(`E${expressions.length + 1}`);
    expressions.push([label, expression]);
    labels.set(size, label);
  }
  return {
    short: (size) => labels.get(size) ?? size,
    legend: [...Array.from(symbols, ([full, short]) => [short, full] as const), ...expressions],
  };
}
