/** Dims as text: Python expressions, with backticks around a name that Python would not read as one. */
import { printable } from "../errors.ts";
import type { Atom, Dim, DimSymbol, Term } from "./expression.ts";

const RESERVED = new Set(
  `False None True and as assert async await break class continue def del elif else except finally for from global if
  import in is lambda nonlocal not or pass raise return try while with yield min max broadcast`.split(/\s+/),
);

function formatSymbol({ name, kind }: DimSymbol): string {
  if (kind !== "input") return `\`${name}\``;
  if (/^[A-Za-z_]\w*$/.test(name) && !RESERVED.has(name)) return name;
  // The last pattern keeps an input named ?3 apart from the third fresh symbol.
  const escaped = name.replace(
    /[`\\\p{Surrogate}]|^\?(?=\d+$)/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  return `\`${printable(escaped)}\``;
}

const isInfix = (atom: Atom) => atom.kind === "floorDiv" || atom.kind === "mod";

function formatOperand(d: Dim): string {
  if (typeof d === "number") return d < 0 ? `(${d})` : String(d);
  const [{ coefficient, atoms }] = d.terms;
  const isPrimary = d.terms.length === 1 && coefficient === 1 && atoms.length === 1 && !isInfix(atoms[0]);
  return isPrimary ? format(d) : `(${format(d)})`;
}

function formatAtom(atom: Atom): string {
  if (atom.kind === "symbol") return formatSymbol(atom.symbol);
  if (isInfix(atom)) return atom.args.map(formatOperand).join(atom.kind === "mod" ? " % " : "//");
  return `${atom.kind}(${atom.args.map(format).join(", ")})`;
}

function formatTerm({ coefficient, atoms }: Term, position: number): string {
  const sign = position > 0 ? (coefficient < 0 ? " - " : " + ") : coefficient < 0 ? "-" : "";
  const size = Math.abs(coefficient);
  // Python reads -n//2 as (-n)//2, and 3*n//2 as (3*n)//2.
  const standsAlone = size === 1 && atoms.length === 1 && sign !== "-";
  const factors = atoms.map((atom) => (isInfix(atom) && !standsAlone ? `(${formatAtom(atom)})` : formatAtom(atom)));
  return sign + (size === 1 && atoms.length > 0 ? factors : [size, ...factors]).join("*");
}

export function format(d: Dim): string {
  if (typeof d === "number") return String(d);
  // A positive term leads where there is one: 512 - n.
  const lead = d.terms.find((term) => term.coefficient > 0) ?? d.terms[0];
  return [lead, ...d.terms.filter((term) => term !== lead)].map(formatTerm).join("");
}

export const formatShape = (dims: readonly Dim[]): string => `[${dims.map(format).join(", ")}]`;
