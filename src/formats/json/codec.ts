/** A part of the format is described once, by a codec. Reading, writing and the JSON Schema all come from that. */
import { quote } from "../../errors.ts";
import { didYouMean } from "../../suggest.ts";
import type { DataFileWriter } from "../data-files.ts";
import type { Located } from "./parse.ts";
import type { Json, JsonObject } from "./print.ts";

/** The schema's `$defs`, which fill as they are referred to. */
export type Definitions = Map<string, Json | undefined>;

export interface Codec<T> {
  read(at: Located): T;
  write(value: T, dataFile: DataFileWriter): Json;
  schema(definitions: Definitions): JsonObject;
}

export const entriesAt = (at: Located): Map<string, Located> =>
  at.value instanceof Map ? at.value : at.expected("an object");

export const itemsAt = (at: Located): Located[] => (Array.isArray(at.value) ? at.value : at.expected("a list"));

export const hasKey = (at: Located, key: string): boolean => at.value instanceof Map && at.value.has(key);

export const listOf = <T>(item: Codec<T>): Codec<readonly T[]> => ({
  read: (at) => itemsAt(at).map((one) => item.read(one)),
  write: (values, dataFile) => values.map((value) => item.write(value, dataFile)),
  schema: (definitions) => ({ type: "array", items: item.schema(definitions) }),
});

/** An object whose keys are free. */
export const mapOf = <T>(item: Codec<T>): Codec<readonly (readonly [string, T])[]> => ({
  read: (at) => [...entriesAt(at)].map(([key, one]) => [key, item.read(one)]),
  write: (entries, dataFile) => new Map(entries.map(([key, value]) => [key, item.write(value, dataFile)])),
  schema: (definitions) => ({ type: "object", additionalProperties: item.schema(definitions) }),
});

/** The same JSON for another view of the value. */
export const adapted = <A, B>(
  codec: Codec<A>,
  read: (value: A, at: Located) => B,
  write: (value: B, dataFile: DataFileWriter) => A,
): Codec<B> => ({
  read: (at) => read(codec.read(at), at),
  write: (value, dataFile) => codec.write(write(value, dataFile), dataFile),
  schema: codec.schema,
});

/** A short form, for the values that it suits, and a long one for all. */
export const either = <T>(
  short: Codec<T>,
  long: Codec<T>,
  isShort: { read(at: Located): boolean; write(value: T): boolean },
): Codec<T> => ({
  read: (at) => (isShort.read(at) ? short : long).read(at),
  write: (value, dataFile) => (isShort.write(value) ? short : long).write(value, dataFile),
  schema: (definitions) => ({ anyOf: [short.schema(definitions), long.schema(definitions)] }),
});

/** A codec with an entry in the schema. It is made on first use, so it may refer to itself. */
export function named<T>(name: string, make: () => Codec<T>): Codec<T> {
  let made: Codec<T> | undefined;
  const codec = () => {
    made ??= make();
    return made;
  };
  return {
    read: (at) => codec().read(at),
    write: (value, dataFile) => codec().write(value, dataFile),
    schema(definitions) {
      if (!definitions.has(name)) definitions.set(name, undefined).set(name, codec().schema(definitions));
      return { $ref: `#/$defs/${name}` };
    },
  };
}

/** For each field of a value: its key in the document, its codec, and whether it must be given. */
export type FieldCodecs<T> = {
  readonly [K in keyof T]?: readonly [key: string, codec: Codec<NonNullable<T[K]>>, need?: "required"];
};

/** An object with fixed keys. An empty list is left out, unless it is required. */
export function record<T extends object>(fields: FieldCodecs<T>): Codec<T> {
  type Row = readonly [key: string, codec: Codec<unknown>, need?: "required"];
  const rows = Object.entries(fields as Record<string, Row>).map(([field, [key, codec, need]]) => ({
    field,
    key,
    codec,
    need,
  }));
  const keys = rows.map(({ key }) => key);
  return {
    read(at) {
      const entries = entriesAt(at);
      for (const [key, entry] of entries) {
        if (keys.includes(key)) continue;
        entry.fail(`unknown key ${quote(key)}${didYouMean(key, keys) || `; the keys here are ${keys.join(", ")}`}`);
      }
      const value: Record<string, unknown> = {};
      for (const { field, key, codec, need } of rows) {
        const entry = entries.get(key);
        if (entry) value[field] = codec.read(entry);
        else if (need) at.fail(`the key ${quote(key)} is missing`);
      }
      return value as T;
    },
    write(value, dataFile) {
      const json: Record<string, Json> = {};
      for (const { field, key, codec, need } of rows) {
        const item = value[field as keyof T];
        const isEmpty = Array.isArray(item) && item.length === 0 && !need;
        if (item !== undefined && !isEmpty) json[key] = codec.write(item, dataFile);
      }
      return json;
    },
    schema(definitions) {
      const required = rows.filter(({ need }) => need).map(({ key }) => key);
      return {
        type: "object",
        properties: new Map(rows.map(({ key, codec }) => [key, codec.schema(definitions)])),
        required: required.length > 0 ? required : undefined,
        additionalProperties: false,
      };
    },
  };
}

/** A part whose meaning depends on the keys beside it, so that its owner reads and writes it. */
export interface Deferred {
  readonly at?: Located;
  readonly json?: Json;
}

export const deferred = (schema: Codec<unknown>["schema"]): Codec<Deferred> => ({
  read: (at) => ({ at }),
  write: ({ json = [] }) => json,
  schema,
});
