/** A weight's range and histogram. Showing them is what reads the weight. */
import { formatCount } from "../../../report/text.ts";
import type { NodeData, WeightData } from "../../protocol.ts";
import { type Content, html, svg } from "../dom.ts";
import type { State } from "../state.ts";
import { code, once, rows } from "./parts.ts";

const HEIGHT = 64;
const MAX_VALUES = 8;

const figure = (value: number) => String(Number.isInteger(value) ? value : Number(value.toPrecision(4)));

function histogram({ min, max, histogram: counts }: NonNullable<WeightData["range"]>): Content {
  const tallest = Math.max(...counts);
  const edge = (bin: number) => figure(min + ((max - min) * bin) / counts.length);
  const bars = counts.map((count, bin) => {
    // A bin with a single outlier stays visible.
    const height = count === 0 ? 0 : Math.max((HEIGHT * count) / tallest, 1.5);
    const title = svg("title", {}, `${formatCount(count)} from ${edge(bin)} to ${edge(bin + 1)}`);
    return svg("rect", { x: bin + 0.08, y: HEIGHT - height, width: 0.84, height }, title);
  });
  const label = `Histogram from ${figure(min)} to ${figure(max)}`;
  return html(
    "figure",
    { class: "histogram" },
    svg(
      "svg",
      { viewBox: `0 0 ${counts.length} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
      bars,
    ),
    html("figcaption", {}, html("span", {}, figure(min)), html("span", {}, figure(max))),
  );
}

export const weightDetails = (state: State, node: NodeData): Content =>
  once(state.answers.get("weight", { side: state.side, node: node.id }), "Reading the weight…", (weight) => {
    const { elements, first, zeros, nonFinite, range } = weight;
    return [
      range && range.min < range.max && histogram(range),
      rows([
        ["Elements", formatCount(elements)],
        ["Range", range && `${figure(range.min)} to ${figure(range.max)}`],
        ["Mean", range && figure(range.mean)],
        ["Deviation", range && figure(range.deviation)],
        ["Zeros", zeros > 0 && `${formatCount(zeros)} (${figure((100 * zeros) / elements)}%)`],
        ["Not finite", nonFinite > 0 && html("span", { class: "bad" }, formatCount(nonFinite))],
        [
          "Values",
          first.length > 0 &&
            code(first.slice(0, MAX_VALUES).join(", ") + (elements > Math.min(first.length, MAX_VALUES) ? ", …" : "")),
        ],
      ]),
    ];
  });
