/** The forms that `quantize` can write, and the options that belong to each. */
import { InputError, quote } from "../errors.ts";
import type { OptionTable } from "../options.ts";
import { choices } from "../suggest.ts";
import { dynamicInt8 } from "./dynamic/index.ts";
import { float16 } from "./float16/index.ts";
import type { Form } from "./form.ts";
import { int4 } from "./int4/index.ts";
import { staticInt8 } from "./static/index.ts";

export const FORM_NAMES = ["float16", "int8-dynamic", "int8", "int4"] as const;

export type FormName = (typeof FORM_NAMES)[number];

export interface FormOptions {
  /** For `float16`: converts the inputs and outputs too. */
  readonly convertIo?: boolean;
  /** For `int4`: how many weights share a scale. */
  readonly blockSize?: number;
  /** For `int4`: writes standard operators in place of onnxruntime's own. */
  readonly standardOps?: boolean;
}

export const FORM_OPTIONS: OptionTable<FormOptions> = {
  convertIo: "boolean",
  blockSize: "number",
  standardOps: "boolean",
};

const OWNERS: Record<keyof FormOptions, readonly FormName[]> = {
  convertIo: ["float16"],
  blockSize: ["int4"],
  standardOps: ["int4"],
};

const FORMS: Record<FormName, Form<FormOptions>> = { float16, "int8-dynamic": dynamicInt8, int8: staticInt8, int4 };

const flagOf = (option: string) => `--${option.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;

/** Throws if there is no such form, or if one of the options belongs to another. */
export function formFor(to: FormName, options: FormOptions): Form<FormOptions> {
  if (!FORM_NAMES.includes(to)) {
    const fault = to === undefined ? "quantize needs the option to" : `there is no form ${quote(to)}`;
    throw new InputError(fault + choices(to ?? "", FORM_NAMES));
  }
  for (const [option, owners] of Object.entries(OWNERS)) {
    if (owners.includes(to) || (options[option as keyof FormOptions] ?? false) === false) continue;
    throw new InputError(`${flagOf(option)} is for --to ${owners.join(" or ")}, and has no effect on ${to}`);
  }
  return FORMS[to];
}
