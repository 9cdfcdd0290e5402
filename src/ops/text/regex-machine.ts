/** Matches by following every path through a pattern at once (Thompson), so the time is linear in the text. */
import { UnsupportedError } from "../../errors.ts";

/** A character is one code point. Beyond either end of the text it is "". */
export type Regex =
  | { readonly kind: "character"; readonly accepts: (character: string) => boolean }
  | { readonly kind: "boundary"; readonly holds: (before: string, after: string) => boolean }
  | { readonly kind: "sequence" | "choice"; readonly parts: readonly Regex[] }
  | { readonly kind: "repeat"; readonly part: Regex; readonly min: number; readonly max: number };

/** One that `accepts` moves on by reading a character. The others move on without. */
interface State {
  readonly accepts?: (character: string) => boolean;
  readonly holds?: (before: string, after: string) => boolean;
  readonly next: State[];
}

const MAX_PARTS = 100_000;

function automaton(whole: Regex, end: State): State {
  let parts = 0;
  const build = (regex: Regex, next: State): State => {
    if (++parts > MAX_PARTS) throw new UnsupportedError(`the pattern repeats to more than ${MAX_PARTS} parts`);
    switch (regex.kind) {
      case "character":
      case "boundary":
        return { ...regex, next: [next] };
      case "sequence":
        return regex.parts.reduceRight((rest, part) => build(part, rest), next);
      case "choice":
        return { next: regex.parts.map((part) => build(part, next)) };
      case "repeat": {
        const { part, min, max } = regex;
        let state: State = { next: [next] };
        if (max === Number.POSITIVE_INFINITY) state.next.push(build(part, state));
        else for (let count = min; count < max; count++) state = { next: [build(part, state), next] };
        for (let count = 0; count < min; count++) state = build(part, state);
        return state;
      }
    }
  };
  return build(whole, end);
}

/** Gives a test of whether a whole text matches. */
export function compileMatcher(regex: Regex): (text: string) => boolean {
  const end: State = { next: [] };
  const start = automaton(regex, end);
  return (text) => {
    let [states, before] = [new Set([start]), ""];
    for (const character of [...text, ""]) {
      const moved = new Set<State>();
      // A set's loop also visits what is added to it on the way.
      for (const { accepts, holds, next } of states) {
        const reached = accepts ? moved : states;
        const passes = accepts ? character !== "" && accepts(character) : (holds?.(before, character) ?? true);
        if (passes) for (const state of next) reached.add(state);
      }
      if (character !== "") [states, before] = [moved, character];
    }
    return states.has(end);
  };
}
