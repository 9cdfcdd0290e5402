/** Keeps the selection, and how it is shown, in the URL's fragment, so that reloading and going back work. */
import type { Side } from "../protocol.ts";
import type { Outline } from "./graph/outline.ts";
import type { State } from "./state.ts";

const SIZE_PREFIX = "size.";

const keysNamed = ({ index }: Outline, name: string | null) =>
  [...index.nodes.values()].filter((node) => node.name === name).map(({ id }) => id);

function fragmentOf(state: State): URLSearchParams {
  const fields = new URLSearchParams();
  const { selected, side, colourBy, view } = state;
  if (selected !== undefined && view) {
    const name = view.outline.index.nodes.get(selected)?.name;
    if (name !== undefined) fields.set("node", name);
    if (name === undefined || keysNamed(view.outline, name).length > 1) fields.set("id", selected);
  }
  if (side !== "first") fields.set("model", side);
  if (colourBy !== (state.secondFile === undefined ? "family" : "diff")) fields.set("colour", colourBy);
  for (const [name, value] of state.sizes.set) fields.set(SIZE_PREFIX + name, String(value));
  return fields;
}

const currentFields = () => new URLSearchParams(location.hash.slice(1));

/** Returns false if the model that the fragment is about has yet to arrive. */
function apply(state: State, fields: URLSearchParams): boolean {
  const sides: Side[] = state.secondFile === undefined ? ["optimized"] : ["optimized", "second"];
  state.show(sides.find((side) => side === fields.get("model")) ?? "first");
  const sizes = [...fields].flatMap(([key, text]) =>
    key.startsWith(SIZE_PREFIX) && /^\d{1,15}$/.test(text)
      ? [[key.slice(SIZE_PREFIX.length), Number(text)] as const]
      : [],
  );
  state.setSizes(new Map(sizes));
  const usual = state.colourChoices.includes("diff") ? "diff" : "family";
  state.colour(state.colourChoices.find((choice) => choice === fields.get("colour")) ?? usual);
  const { view } = state;
  if (!view) return false;
  const id = fields.get("id") ?? undefined;
  const named = keysNamed(view.outline, fields.get("node"));
  const key = fields.has("node") ? (named.find((candidate) => candidate === id) ?? named[0]) : id;
  if (key !== undefined && view.outline.boxOf(key)) state.goTo(key);
  else state.select();
  return true;
}

export function followAddress(state: State, signal: AbortSignal): void {
  let unread: URLSearchParams | undefined;
  let isReading = false;
  function read(fields: URLSearchParams): void {
    isReading = true;
    unread = apply(state, fields) ? undefined : fields;
    isReading = false;
  }
  read(currentFields());
  addEventListener("popstate", () => read(currentFields()), { signal });

  state.watch(() => {
    if (isReading) return;
    if (unread && state.side === unread.get("model")) {
      if (state.view) read(unread);
      return;
    }
    unread = undefined;
    const before = currentFields();
    const after = fragmentOf(state);
    if (String(before) === String(after)) return;
    const url = new URL(location.href);
    url.hash = String(after).replaceAll("%2F", "/");
    const isStep = ["node", "id", "model"].some((name) => before.get(name) !== after.get(name));
    history[isStep ? "pushState" : "replaceState"](null, "", url);
  });
}

/** A fragment means nothing to the next model. */
export function clearAddress(): void {
  history.replaceState(null, "", location.href.replace(/#.*/s, ""));
}
