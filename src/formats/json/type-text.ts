/** Types as text: "float32[batch, 3, ?]", "sequence(int64[])", "map(string, float32)". */
import { InvalidModelError, quote } from "../../errors.ts";
import type { DeclaredDim, DeclaredType } from "../../graph/declared.ts";
import { DTYPES, type DType, isDType } from "../../tensor/dtype.ts";

const NAME = /^[\p{L}_][\p{L}\p{M}\p{N}_]*$/u;
const TOKEN = /`(?:[^`]|``)*`|[^\s,()[\]`]+|\S/g;
const MAX_DEPTH = 32;

function formatDim({ value }: DeclaredDim): string {
  if (typeof value !== "string") return String(value ?? "?");
  return NAME.test(value) ? value : `\`${value.replaceAll("`", "``")}\``;
}

export function formatType(type: DeclaredType = {}): string {
  const { kind, dtype = "?", shape, element } = type;
  const tensor = shape ? `${dtype}[${shape.map(formatDim).join(", ")}]` : dtype;
  if (!kind || kind === "tensor") return tensor;
  if (kind === "map") return `map(${dtype}, ${formatType(element)})`;
  return `${kind}(${kind === "sparse" ? tensor : formatType(element)})`;
}

export function parseType(text: string): DeclaredType {
  const tokens = (text.match(TOKEN) ?? []).reverse();
  const fail = (wanted: string, found: string | undefined): never => {
    throw new InvalidModelError(
      `in the type ${quote(text)}, expected ${wanted}, but found ${found ? quote(found) : "the end"}`,
    );
  };
  const take = (token: string) => tokens.at(-1) === token && !!tokens.pop();
  const need = (token: string) => take(token) || fail(quote(token), tokens.pop());
  const dtype = (token = tokens.pop() ?? ""): DType | undefined => {
    if (token === "?") return undefined;
    return isDType(token) ? token : fail(`an element type (${Object.keys(DTYPES).slice(0, 13).join(", ")}, …)`, token);
  };
  const dim = (token = tokens.pop() ?? ""): DeclaredDim => {
    if (token === "?") return {};
    if (/^-?\d+$/.test(token) && Number.isSafeInteger(Number(token))) return { value: Number(token) };
    if (token.length > 1 && token[0] === "`") return { value: token.slice(1, -1).replaceAll("``", "`") };
    return NAME.test(token) ? { value: token } : fail("a size, ?, a plain name or one in backticks", token);
  };
  const tensor = (): DeclaredType => {
    const scalar = { kind: "tensor", dtype: dtype() } as const;
    if (!take("[")) return scalar;
    const shape: DeclaredDim[] = [];
    while (!take("]")) {
      if (shape.length > 0 && !take(",")) fail('"," or "]"', tokens.pop());
      shape.push(dim());
    }
    return { ...scalar, shape };
  };
  const type = (depth: number): DeclaredType => {
    const kind = depth < MAX_DEPTH && (["sequence", "optional", "map", "sparse"] as const).find(take);
    if (!kind) return tensor();
    need("(");
    const key = kind === "map" ? dtype() : undefined;
    if (kind === "map") need(",");
    const inner = kind === "sparse" ? tensor() : { dtype: key, element: type(depth + 1) };
    need(")");
    return { ...inner, kind };
  };
  const parsed = type(0);
  return tokens.length === 0 ? parsed : fail("the end", tokens.pop());
}
