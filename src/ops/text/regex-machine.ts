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

/** The leftmost match at or after `from`, and of those the longest. It counts code points. */
export type RegexSearch = (characters: readonly string[], from: number) => { start: number; end: number } | undefined;

export function compileSearch(regex: Regex): RegexSearch {
  const last: State = { next: [] };
  const first = automaton(regex, last);
  return (characters, from) => {
    let found: ReturnType<RegexSearch>;
    // For each state, where the earliest path to it began. They are in the order of those starts.
    let paths = new Map<State, number>();
    for (let at = from; at <= characters.length && (!found || paths.size > 0); at++) {
      const before = characters[at - 1] ?? "";
      const character = characters[at] ?? "";
      const seen = new Set<State>();
      const moved = new Map<State, number>();
      for (const [origin, start] of found ? paths : [...paths, [first, at] as const]) {
        if (found && start > found.start) break;
        const pending = [origin];
        for (let state = pending.pop(); state; state = pending.pop()) {
          if (seen.has(state)) continue;
          seen.add(state);
          const { accepts, holds, next } = state;
          if (state === last) found = { start, end: at };
          else if (!accepts) for (const to of (holds?.(before, character) ?? true) ? next : []) pending.push(to);
          else if (character !== "" && accepts(character) && !moved.has(next[0])) moved.set(next[0], start);
        }
      }
      paths = moved;
    }
    return found;
  };
}

/** Gives a test of whether a whole text matches. */
export function compileMatcher(regex: Regex): (text: string) => boolean {
  const search = compileSearch(regex);
  return (text) => {
    const characters = [...text];
    const found = search(characters, 0);
    return found?.start === 0 && found.end === characters.length;
  };
}
