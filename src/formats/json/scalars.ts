/** Text, bytes and numbers. A number that some JSON tool would change is written as a string. */
import type { Int } from "../../graph/op.ts";
import { converterTo } from "../../tensor/convert.ts";
import { type DType, integerRange } from "../../tensor/dtype.ts";
import { SMALL_FLOATS } from "../../tensor/small-floats.ts";
import { exactText, fromUtf8, toUtf8 } from "../bytes.ts";
import type { Described } from "../onnx/notes.ts";
import { decode } from "../onnx/wire.ts";
import { within } from "../within.ts";
import { adapted, type Codec, either, type FieldCodecs, listOf, mapOf, named, record } from "./codec.ts";
import { Numeral } from "./parse.ts";

export const text: Codec<string> = {
  read: (at) => (typeof at.value === "string" ? at.value : at.expected("a string")),
  write: (value) => value,
  schema: () => ({ type: "string" }),
};

export const oneOf = <T extends string>(choices: readonly T[]): Codec<T> => ({
  read: (at) => choices.find((choice) => choice === at.value) ?? at.expected(`one of ${choices.join(", ")}`),
  write: (value) => value,
  schema: () => ({ enum: choices }),
});

export const base64: Codec<Uint8Array> = adapted(
  text,
  (letters, at) => {
    try {
      return Uint8Array.from(atob(letters), (letter) => letter.charCodeAt(0));
    } catch {
      return at.expected("base64");
    }
  },
  (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")),
);

/** ONNX's strings are bytes, which are nearly always UTF-8. */
export const byteString = named("byteString", () =>
  either(
    adapted(text, toUtf8, fromUtf8),
    adapted(
      record<{ bytes: Uint8Array }>({ bytes: ["base64", base64, "required"] }),
      ({ bytes }) => bytes,
      (bytes) => ({ bytes }),
    ),
    { read: ({ value }) => !(value instanceof Map), write: (bytes) => exactText(bytes) !== undefined },
  ),
);

const narrowed = (value: bigint): Int => (Number.isSafeInteger(Number(value)) ? Number(value) : value);

function integerIn(least: bigint, greatest: bigint): Codec<Int> {
  return {
    read(at) {
      const { value } = at;
      const typed = value instanceof Numeral ? value.text : typeof value === "boolean" ? `${Number(value)}` : value;
      const isDigits = typeof typed === "string" && /^-?\d{1,40}$/.test(typed);
      const isWhole = isDigits || (value instanceof Numeral && Number.isSafeInteger(Number(typed)));
      if (!isWhole) return at.expected("a whole number");
      const whole = BigInt(isDigits ? typed : Number(typed));
      return whole >= least && whole <= greatest
        ? narrowed(whole)
        : at.expected(`a number from ${least} to ${greatest}`);
    },
    write: (value) => (Number.isSafeInteger(Number(value)) ? Number(value) : String(value)),
    schema: () => ({ type: ["integer", "string"], pattern: "^-?[0-9]+$" }),
  };
}

export const integerOf = (dtype: DType): Codec<Int> => integerIn(...integerRange(dtype));
export const long = named("integer", () => integerOf("int64"));
export const count: Codec<number> = {
  ...adapted(integerIn(0n, 10n ** 15n - 1n), Number, Number),
  schema: () => ({ type: "integer", minimum: 0 }),
};

const SPECIALS = ["NaN", "Infinity", "-Infinity", "-0"];

export function floatOf(dtype: DType): Codec<number> {
  const round = converterTo(dtype);
  const saturation = dtype === "float4_e2m1fn" ? SMALL_FLOATS[dtype]?.max : undefined;
  return {
    read(at) {
      const { value } = at;
      const special = SPECIALS.find((word) => word === value);
      const given = Number(value instanceof Numeral ? value.text : (special ?? at.expected("a number")));
      const rounded = Number(round(given));
      const fits = special ? given === rounded || Object.is(given, rounded) : Number.isFinite(rounded);
      return fits && !(Math.abs(given) > (saturation ?? Math.abs(given)))
        ? rounded
        : at.expected(`a number that ${dtype} can hold`);
    },
    /** The fewest digits that give the value back. */
    write(value) {
      if (Object.is(value, -0)) return "-0";
      if (!Number.isFinite(value)) return String(value);
      for (let digits = 1; digits < 10 && !Number.isSafeInteger(value); digits++) {
        const short = Number(value.toPrecision(digits));
        if (round(short) === value) return short;
      }
      return value;
    },
    schema: () => ({ anyOf: [{ type: "number" }, { enum: SPECIALS }] }),
  };
}

type Entries = NonNullable<Described["metadataProps"]>;

/** An object, or a list of entries where a key repeats. */
const metadata = named("metadata", () =>
  either<Entries>(
    adapted(
      mapOf(text),
      (pairs): Entries => pairs.map(([key, value]) => ({ key, value })),
      (entries) => entries.map(({ key = "", value = "" }) => [key, value] as const),
    ),
    listOf(record<Entries[number]>({ key: ["key", text], value: ["value", text] })),
    {
      read: ({ value }) => !Array.isArray(value),
      write: (entries) => new Set(entries.map(({ key }) => key)).size === entries.length,
    },
  ),
);

/** Protobuf fields, which are checked here because export copies them unseen. */
export const unread = adapted(
  base64,
  (bytes, at) => {
    within(
      () => at.place,
      () => decode("Unknown", bytes),
    );
    return bytes;
  },
  (bytes) => bytes,
);

export const NOTES = {
  docString: ["doc", text],
  metadataProps: ["metadata", metadata],
  unread: ["unread", unread],
} as const satisfies FieldCodecs<Described>;
