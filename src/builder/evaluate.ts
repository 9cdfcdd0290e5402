/** Runs values on the engines, and keeps the sessions that were used last. */
import { InputError } from "../errors.ts";
import { checkOptions } from "../options.ts";
import { compileParts, portsFor } from "../runtime/compile.ts";
import { OnDemand } from "../runtime/on-demand.ts";
import { COMPILE_OPTIONS, type CompileOptions, settled } from "../runtime/options.ts";
import { Session } from "../runtime/session.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { assemble } from "./assemble.ts";
import { type Expression, requireExpression } from "./expression.ts";
import { Feed } from "./feed.ts";

const MAX_SESSIONS = 32;

interface Prepared {
  readonly session: Session;
  /** The placeholder or variable behind each input. */
  readonly sources: readonly Expression[];
}

/** The least recently used comes first. */
const cache = new Map<string, Prepared>();

function prepare(values: readonly Expression[], options: CompileOptions): Prepared {
  const { model, sources } = assemble(values);
  if (options.engine !== "webgpu") {
    const { ports, runnable } = compileParts(model, options);
    return { session: new Session(ports, runnable), sources };
  }
  const open = async () => (await (await import("../runtime/on-gpu.ts")).compileOnGpu(async () => model)).runnable;
  return { session: new Session(portsFor(model), new OnDemand(open)), sources };
}

function prepared(values: readonly Expression[], options: CompileOptions): Prepared {
  const key = JSON.stringify([settled(options), values.map(({ opCall, slot }) => [opCall.id, slot])]);
  const entry = cache.get(key) ?? prepare(values, options);
  cache.delete(key);
  cache.set(key, entry);
  if (cache.size > MAX_SESSIONS) {
    const [[oldest, { session }]] = cache;
    session.release();
    cache.delete(oldest);
  }
  return entry;
}

/** Computes the values, and only what they need. The results share no memory with anything. */
export async function evaluate<Output extends Value = Tensor>(
  values: readonly Expression[],
  feed = new Feed(),
  options: CompileOptions = {},
): Promise<Output[]> {
  checkOptions("evaluate", options, COMPILE_OPTIONS);
  if (!Array.isArray(values)) throw new InputError("evaluate takes a list of values; for one, call `value.eval(feed)`");
  if (!(feed instanceof Feed)) throw new InputError("expected a Feed, as `new Feed().add(x, tensor)` gives");
  for (const [index, value] of values.entries()) requireExpression(value, `item ${index} of what is evaluated`);
  if (values.length === 0) return [];
  // Nothing is awaited before the run, so no other evaluation can release the session or assign a variable first.
  const { session, sources } = prepared(values, options);
  const feeds = new Map(feed.contentsOf(sources).map((tensor, slot) => [session.inputs[slot].name, tensor]));
  const results = await session.run<Output>(feeds);
  return session.outputNames.map((name) => results[name]);
}

/** Frees the memory and threads of all that has been compiled. A later evaluation compiles again. */
export function releaseSessions(): void {
  for (const { session } of cache.values()) session.release();
  cache.clear();
}
