import { PluginError, printable, TgcError } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";

/** The innermost node at fault, its graph, and what was wrong there. */
interface ErrorLocation {
  readonly node: Node;
  readonly model: Model;
  readonly reason: string;
}

/** Undefined for an error that has not passed through `locate`. */
export const locationOf = (error: Error & { readonly location?: ErrorLocation }): ErrorLocation | undefined =>
  error.location;

/** Adds the node and its inputs to the message of an error in a model or a plugin. Other errors pass as they are. */
export function locate(error: unknown, model: Model, node: Node, describe: (outlet: OutletId) => string): unknown {
  if (!(error instanceof TgcError || error instanceof PluginError)) return error;
  if (locationOf(error)) return Object.assign(error, { message: `${error.message}\n  inside ${node}` });
  const location: ErrorLocation = { node, model, reason: error.message };
  // The property is not enumerable, so that printing the error does not print the whole model.
  Object.defineProperty(error, "location", { value: location });
  const inputs = node.inputs
    .filter((source) => source !== undefined)
    .slice(0, 8)
    .map((source) => `${printable(model.outlet(source).name ?? "")}: ${describe(source)}`);
  error.message = `${node}: ${error.message}${inputs.length > 0 ? `\n  ${inputs.join("    ")}` : ""}`;
  return error;
}
