/**
 * Steps a generating model a token at a time, as transformers.js does. Inputs and outputs are known by the names that
 * Hugging Face's exporters and onnxruntime-genai give them.
 */
import { InputError } from "../errors.ts";
import type { Ports } from "../runtime/session.ts";
import { sizeOf } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";

type Values = ReadonlyMap<string, Value>;

/** For each input that is fed an output of the run before, that output. An encoder's keys and values do not grow. */
export function cacheNames({ inputs, outputs }: Ports): Map<string, string> {
  const pairs = inputs.flatMap(({ name }) => {
    const present = name.replace(/^past(_key_values)?/, "present");
    const isCache = present !== name && !name.includes("encoder") && outputs.some((port) => port.name === present);
    return isCache ? [[name, present] as const] : [];
  });
  if (pairs.length > 0) return new Map(pairs);
  throw new InputError(
    'decoding needs a cache: an input such as "past_key_values.0.key", with an output "present.0.key"',
  );
}

const filled = (like: Tensor, shape: readonly number[], value: number) =>
  Tensor.from(new Array(sizeOf(shape)).fill(value), shape, like.dtype);

/** What an input becomes for the token at `position`. The token itself is the last one again. */
function nextFeed(name: string, feed: Tensor, position: number): Tensor {
  if (name === "use_cache_branch") return filled(feed, feed.shape, 1);
  if (/^(decoder_)?attention_mask$/.test(name)) return filled(feed, feed.shape.with(-1, position + 1), 1);
  if (/^(position_ids|cache_position)$/.test(name)) return filled(feed, feed.shape.with(-1, 1), position);
  return /^(input_ids|inputs_embeds)$/.test(name) ? feed.slice(1, feed.shape[1] - 1, 1) : feed;
}

/** The feeds for the token after the one that gave `results`. */
export function nextFeeds(feeds: Values, results: Record<string, Tensor>, caches: ReadonlyMap<string, string>): Values {
  const [present] = caches.values();
  const position = results[present].shape.at(-2) ?? 0;
  const next = (name: string, feed: Value) => {
    const output = caches.get(name);
    if (output !== undefined) return results[output];
    return feed instanceof Tensor ? nextFeed(name, feed, position) : feed;
  };
  return new Map(Array.from(feeds, ([name, feed]) => [name, next(name, feed)]));
}
