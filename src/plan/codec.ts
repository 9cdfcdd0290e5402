/**
 * Turns a plan, or a backend's form of one, into text and back, so that it can be stored or posted to a worker. Weights
 * are lazy and may be large, so they stay apart, in a table.
 *
 * The text is a JSON list with a row for each object, after the rows of all that it holds. A row refers to another as
 * `[index]`. So what is shared, such as a buffer or a part of a formula, is written once and comes back shared.
 */
import * as D from "../dims/index.ts";
import { present } from "../errors.ts";
import { Model } from "../graph/model.ts";
import { Weight } from "../tensor/weight.ts";
import { type CreateModel, type GraphData, graphData, graphFrom } from "./graph-data.ts";

export interface Encoded {
  readonly text: string;
  readonly weights: readonly Weight[];
}

/** A value that JSON has, a reference to a row, or null for `undefined`. */
type EncodedItem = string | number | boolean | null | readonly [row: number];

type EncodedRow =
  | readonly ["list", readonly EncodedItem[]]
  | readonly ["object", Readonly<Record<string, EncodedItem>>]
  | readonly ["map" | "graph", EncodedItem]
  | readonly ["number" | "bigint", string]
  | readonly ["weight" | "bytes", index: number]
  | readonly ["symbol", name: string, kind: D.SymbolKind]
  | readonly ["operation", D.DimOperation, args: readonly EncodedItem[], low: EncodedItem, high: EncodedItem]
  | readonly ["sum", terms: readonly (readonly [coefficient: number, atoms: readonly EncodedItem[]])[]];

class Encoder {
  readonly rows: EncodedRow[] = [];
  readonly weights: Weight[] = [];
  /** By object, or for a dim by its key. */
  private readonly indices = new Map<unknown, number>();

  item(value: unknown): EncodedItem {
    if (value === undefined) return null;
    if (typeof value === "string" || typeof value === "boolean") return value;
    if (typeof value === "number" && Number.isFinite(value) && !Object.is(value, -0)) return value;
    const key = value instanceof D.SymbolicDim ? value.key : Object.is(value, -0) ? "-0" : value;
    const index = this.indices.get(key) ?? this.rows.push(this.row(value)) - 1;
    this.indices.set(key, index);
    return [index];
  }

  private items(values: readonly unknown[]): EncodedItem[] {
    return Array.from(values, (value) => this.item(value));
  }

  private row(value: unknown): EncodedRow {
    if (typeof value === "number") return ["number", Object.is(value, -0) ? "-0" : String(value)];
    if (typeof value === "bigint") return ["bigint", String(value)];
    if (Array.isArray(value)) return ["list", this.items(value)];
    if (value instanceof D.SymbolicDim) return this.dimRow(value);
    if (value instanceof Weight) return ["weight", this.weights.push(value) - 1];
    if (value instanceof Map) return ["map", this.item([...value])];
    if (value instanceof Model) return ["graph", this.item(graphData(value))];
    if (value instanceof Uint8Array) {
      const weight = Weight.ofBytes("uint8", [value.length], (start, length) => value.subarray(start, start + length));
      return ["bytes", this.weights.push(weight) - 1];
    }
    if (Object.getPrototypeOf(value) !== Object.prototype) throw new TypeError(`a plan cannot hold ${value}`);
    const fields = Object.entries(value as object).filter(([, field]) => field !== undefined);
    return ["object", Object.fromEntries(fields.map(([name, field]) => [name, this.item(field)]))];
  }

  private dimRow(dim: D.SymbolicDim): EncodedRow {
    const atom = D.asAtom(dim);
    if (atom?.kind === "symbol") return ["symbol", atom.symbol.name, atom.symbol.kind];
    if (atom) {
      const [low, high] = this.items(atom.interval);
      return ["operation", atom.kind, this.items(atom.args), low, high];
    }
    return ["sum", D.structureOf(dim).map(({ coefficient, atoms }) => [coefficient, this.items(atoms.map(D.ofAtom))])];
  }
}

export function encode(data: unknown): Encoded {
  const encoder = new Encoder();
  encoder.item([data]);
  return { text: JSON.stringify(encoder.rows), weights: encoder.weights };
}

/**
 * A symbol that is not an input's size comes back as a new one of its kind. Data with interpreted nodes has graphs, and
 * needs `createModel`. That is a parameter so that other data can be decoded without loading the operators.
 */
export function decode({ text, weights }: Encoded, createModel?: CreateModel): unknown {
  const values: unknown[] = [];
  const read = (item: EncodedItem) => (Array.isArray(item) ? values[item[0]] : (item ?? undefined));
  const readAtom = (item: EncodedItem) => present(D.asAtom(read(item) as D.Dim));
  function valueOfRow(row: EncodedRow): unknown {
    switch (row[0]) {
      case "list":
        return row[1].map(read);
      case "object": {
        const fields: Record<string, unknown> = row[1];
        for (const name in fields) fields[name] = read(row[1][name]);
        return fields;
      }
      case "map":
        return new Map(read(row[1]) as [unknown, unknown][]);
      case "graph":
        return graphFrom(read(row[1]) as GraphData, present(createModel));
      case "number":
        return Number(row[1]);
      case "bigint":
        return BigInt(row[1]);
      case "weight":
        return weights[row[1]];
      case "bytes":
        return new Uint8Array(weights[row[1]].read());
      case "symbol":
        return row[2] === "input" ? D.symbol(row[1]) : D.fresh(row[2]);
      case "operation":
        return D.restoreOperation(
          row[1],
          row[2].map(read) as D.Dim[],
          [read(row[3]), read(row[4])] as [number, number],
        );
      case "sum":
        return D.restoreSum(row[1].map(([coefficient, atoms]) => ({ coefficient, atoms: atoms.map(readAtom) })));
    }
  }
  for (const row of JSON.parse(text) as EncodedRow[]) values.push(valueOfRow(row));
  return (values.at(-1) as unknown[])[0];
}
