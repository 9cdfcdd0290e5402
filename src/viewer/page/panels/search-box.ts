/** The search field, with its list of hits. */
import { formatCount } from "../../../report/text.ts";
import type { Side } from "../../protocol.ts";
import { type Content, html, icon, refill } from "../dom.ts";
import { type Hit, search } from "../graph/search.ts";
import type { State } from "../state.ts";

/** The list holds a window of this many hits, which moves with the chosen one. */
const WINDOW = 100;

const SIDE_NAMES: Readonly<Record<Side, string>> = { first: "original", optimized: "optimised", second: "second" };

/** The hits in the model in sight, and those of names that only the other models have. */
function hitsOf(state: State, query: string): (Hit & { readonly side: Side })[] {
  const sides = new Set<Side>([state.side, "first"]);
  if (state.answers.peek("optimized", {})) sides.add("optimized");
  if (state.secondFile !== undefined) sides.add("second");
  const seen = new Set<string>();
  const all = [...sides].flatMap((side) => {
    const outline = state.viewOf(side)?.outline;
    const hits = (outline ? search(outline, query) : []).filter(({ name }) => !seen.has(name));
    for (const { name } of hits) seen.add(name);
    return hits.map((hit) => ({ ...hit, side }));
  });
  return all.sort((a, b) => a.rank - b.rank);
}

function marked(name: string, query: string): Content {
  const at = name.toLowerCase().indexOf(query.toLowerCase());
  if (at < 0) return name;
  return [name.slice(0, at), html("mark", {}, name.slice(at, at + query.length)), name.slice(at + query.length)];
}

export function searchBox(state: State, leave: () => void): { element: HTMLElement; field: HTMLInputElement } {
  let hits: ReturnType<typeof hitsOf> = [];
  let chosen = 0;
  /** Whether the chosen hit has been gone to, so that Enter goes on to the next. */
  let isVisited = false;

  const field = html("input", {
    type: "search",
    placeholder: "Search nodes, tensors and ops",
    role: "combobox",
    "aria-label": "Search",
    "aria-controls": "hits",
    "aria-expanded": "false",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    input: find,
    focus: find,
    click: () => showList(true),
    blur: () => showList(false),
  });
  const count = html("span", { class: "count", role: "status" });
  // A press on the list must not take the focus, as that would close it.
  const list = html("ul", {
    id: "hits",
    class: "floating",
    role: "listbox",
    hidden: true,
    mousedown: (event) => event.preventDefault(),
  });

  function find(): void {
    hits = hitsOf(state, field.value);
    chosen = 0;
    isVisited = false;
    showList(true);
  }

  function showList(wanted: boolean): void {
    const query = field.value.trim();
    const isShown = wanted && query !== "";
    list.hidden = !isShown;
    field.setAttribute("aria-expanded", String(isShown));
    field.setAttribute("aria-activedescendant", isShown && hits.length > 0 ? `hit-${chosen}` : "");
    count.textContent = query && (hits.length > 0 ? `${chosen + 1} of ${formatCount(hits.length)}` : "no match");
    if (!isShown) return;
    const first = chosen - (chosen % WINDOW);
    const options = hits.slice(first, first + WINDOW).map(({ name, kind, side }, offset) => {
      const at = first + offset;
      const click = () => {
        visit(at);
        leave();
      };
      return html(
        "li",
        { id: `hit-${at}`, role: "option", "aria-selected": String(at === chosen), click },
        html("span", {}, marked(name, query)),
        html("small", {}, side === state.side ? kind : `${kind}, in the ${SIDE_NAMES[side]}`),
      );
    });
    const rest = hits.length - first - WINDOW;
    const remark =
      hits.length === 0
        ? "No node, tensor or op type matches."
        : rest > 0 && `${formatCount(rest)} more. Type more of the name.`;
    refill(list, options, remark && html("li", { class: "remark", role: "presentation" }, remark));
    options[chosen - first]?.scrollIntoView({ block: "nearest" });
  }

  function visit(at: number): void {
    chosen = at;
    isVisited = true;
    showList(false);
    state.goTo(hits[at].key, hits[at].side);
  }

  field.addEventListener("keydown", (event) => {
    const after = (step: number) => (chosen + step + hits.length) % hits.length;
    if (event.key === "Escape") leave();
    else if (hits.length === 0) return;
    else if (event.key === "Enter") {
      visit(isVisited ? after(event.shiftKey ? -1 : 1) : chosen);
      // A phone's keyboard would cover the hit.
      if (matchMedia("(pointer: coarse)").matches) leave();
    } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      chosen = after(event.key === "ArrowDown" ? 1 : -1);
      isVisited = false;
      showList(true);
    } else return;
    event.preventDefault();
  });
  return { element: html("div", { class: "search", role: "search" }, icon("search"), field, count, list), field };
}
