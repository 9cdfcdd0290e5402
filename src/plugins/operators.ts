/** Turns a plugin's operator into a definition that tgc can trust as far as it trusts its own. */
import { quote } from "../errors.ts";
import { opName, STRUCTURAL, STRUCTURAL_TYPES } from "../graph/op.ts";
import type { OpContext } from "../ops/context.ts";
import type { Definition } from "../ops/definition.ts";
import { FAMILIES } from "../ops/families.ts";
import { parseSignature, standardRows } from "../ops/signature.ts";
import type { Blame } from "./blame.ts";
import { blameFor, checkFields, formOf } from "./forms.ts";
import { RESULT_CHECKS } from "./results.ts";
import { checkSignatures } from "./signatures.ts";

function checkName({ domain = "", type }: Definition, blame: Blame): void {
  if (type.includes("."))
    blame.fail('give the domain apart from the type, as in { domain: "com.acme", type: "Snake" }');
  if (domain === "ai.onnx") blame.fail(`leave out the domain ${quote(domain)}, which is the default`);
  if (domain === STRUCTURAL || (domain === "" && STRUCTURAL_TYPES.some((name) => name === type))) {
    blame.fail("tgc uses this name for the structure of a graph: use a domain of your own");
  }
}

function checkMeaning(definition: Definition, blame: Blame): void {
  const { domain = "", type, signatures, formula, reshape, view, compose, infer, evaluate } = definition;
  if (!(formula ?? reshape ?? view ?? compose ?? (infer && evaluate))) {
    blame.fail("it needs a formula, compose, reshape or view, or else both infer and evaluate");
  }
  const standard = standardRows(opName({ domain, type }));
  if (signatures || !standard) checkSignatures(signatures ?? [], blame);
  const outputs = (signatures ?? standard ?? []).map((row) => parseSignature(row).outputs);
  if ((formula || reshape) && outputs.some((slots) => slots.length > 1 || slots[0].variadic)) {
    blame.fail(`${formula ? "a formula" : "reshape"} gives one output, but the signature has more: use compose`);
  }
}

/** Checks the definition. Each of its functions is wrapped, so that a throw or a bad result names the plugin. */
export function guardOperator(given: Definition, index: number, plugin: Blame): Definition {
  const name = typeof given?.type === "string" && [given.domain, given.type].filter(Boolean).join(".");
  const blame = blameFor(given, "operator", name, index, plugin);
  const definition = checkFields(given, formOf(FAMILIES.flat()), ["type"], blame);
  checkName(definition, blame);
  checkMeaning(definition, blame);
  const fields = Object.entries(definition).map(([field, value]) => {
    if (typeof value !== "function") return [field, value];
    const within = blame.within(`in ${field}`);
    const check = RESULT_CHECKS[field as keyof Definition];
    const guarded = (op: OpContext, ...rest: unknown[]) => {
      const result = within.run(() => value(op, ...rest));
      return check ? within.run(() => check(result, { op, definition, blame: within, rest })) : result;
    };
    return [field, guarded];
  });
  return Object.fromEntries(fields);
}
