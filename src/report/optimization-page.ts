/** One page on a model before and after `optimize`. */
import { remainingChange } from "../../passes/census.ts";
import type { OptimizeReport } from "../../passes/optimize.ts";
import { openings } from "../analysis/open.ts";
import { quote } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import type { Verification } from "../verify/result.ts";
import { diagramOf } from "./diagram.ts";
import { type Amount, type AxisSizes, type Hotspot, type Hotspots, hotspotsOf, usualSizes } from "./hotspots.ts";
import { type Content, markup } from "./markup.ts";
import type { Optimization } from "./optimization.ts";
import { bar, card, page, pageTable, scrollingPicture } from "./page.ts";
import { svgOf } from "./picture.ts";
import { firings, kindOf } from "./rules.ts";
import { summarise } from "./summary.ts";
import { byFrequency, formatBytes, formatCount, plural, total } from "./text.ts";
import { verificationCard } from "./verification.ts";

const MAX_HOTSPOTS = 8;
const MAX_LISTED = 200;

/** Up to this extent, a picture takes about a second. */
const MAX_EXTENT = 6000;

const formatFlops = new Intl.NumberFormat("en", { notation: "engineering", maximumSignificantDigits: 3 });
const PREFIXES = ["", " k", " M", " G", " T", " P"];
const formatAmount = (amount: number) =>
  formatFlops.format(amount).replace(/E(\d+)$/, (whole, power) => PREFIXES[power / 3] ?? whole);

function change(before: number, after: number): Content {
  if (before === after) return markup`<span class="soft">no change</span>`;
  const percent = (100 * Math.abs(after - before)) / before;
  if (percent < 0.05) return markup`<span class="soft">nearly the same</span>`;
  const text = before === 0 ? "new" : `${after < before ? "−" : "+"}${+percent.toFixed(1)}%`;
  return markup`<span class="${after < before ? "better" : "worse"}">${text}</span>`;
}

function tiles({ input, output, report }: Optimization, before: Hotspots, after: Hotspots): Content {
  const tile = (title: string, old: number | Amount, current: number | Amount, format: (amount: number) => string) => {
    const [from, to] = [old, current].map((figure) =>
      typeof figure === "number" ? { amount: figure, isLowerBound: false } : figure,
    );
    const text = ({ amount, isLowerBound }: Amount) => `${isLowerBound ? "≥\u00a0" : ""}${format(amount)}`;
    // Two lower bounds may leave out different parts, so their ratio means nothing.
    const verdict = !(from.isLowerBound || to.isLowerBound) && markup` · ${change(from.amount, to.amount)}`;
    return card(
      undefined,
      markup`<small>${title}</small><b>${text(to)}</b><small>from ${text(from)}${verdict}</small>`,
    );
  };
  return markup`<div class="tiles">${[
    tile("Nodes", total(report.before), total(report.after), formatCount),
    tile("Weights", input.weightBytes, output.weightBytes, formatBytes),
    "bytes" in output && tile("File", input.bytes, output.bytes, formatBytes),
    tile("FLOPs", before.flops, after.flops, formatAmount),
    tile("Peak activations", before.peakBytes, after.peakBytes, formatBytes),
  ]}</div>`;
}

function assumptions(sizes: AxisSizes, isLowerBound: boolean): Content {
  const listed = [...sizes.values()].map(({ name, size }) => `${name} = ${size}`).join(", ");
  return markup`<p class="soft">${[
    listed && markup`FLOPs and activations are counted at ${listed}; <code>--set</code> chooses other sizes. `,
    isLowerBound &&
      "A figure with ≥ is a lower bound: a part of it is unknown, depends on the data, or was too involved to keep.",
  ]}</p>`;
}

function opsTable({ before, after }: OptimizeReport): Content {
  const most = Math.max(...before.values(), ...after.values());
  const rows = [...new Set([...byFrequency(before).keys(), ...byFrequency(after).keys()])].map((type) => {
    const old = before.get(type) ?? 0;
    const current = after.get(type) ?? 0;
    const bars = [bar(old / most, "old"), bar(current / most)];
    return [type, formatCount(old), formatCount(current), change(old, current), bars];
  });
  return pageTable(["Op", "Before", "After", "Change", ""], "wrrrb", rows);
}

function list(items: readonly Content[]): Content {
  const rest = items.length > MAX_LISTED && markup`<li>and ${formatCount(items.length - MAX_LISTED)} more`;
  return markup`<ul>${items.slice(0, MAX_LISTED).map((item) => markup`<li>${item}`)}${rest}</ul>`;
}

const formatChanges = (changes: ReadonlyMap<string, number> = new Map()): string =>
  [...changes]
    .sort(([, a], [, b]) => a - b)
    .map(([type, count]) => `${count < 0 ? "−" : "+"}${formatCount(Math.abs(count))}\u00a0${type}`)
    .join(", ") || "none";

const CLEAN_UP = "Nodes that nothing read are dropped. An Identity is written where an output needs a name of its own.";

/** The changes in ops add up to those of `opsTable`. */
function rulesTable(report: OptimizeReport): Content {
  const rows: Content[][] = firings(report).map(({ rule, nodes }) => [
    markup`<b>${rule.name}</b><small>${kindOf(rule)}</small>`,
    formatCount(nodes.length),
    markup`<code>${rule.equation}</code><details><summary>Where</summary>${list(nodes)}</details>`,
    formatChanges(report.opChanges.get(rule.name)),
  ]);
  const rest = remainingChange(report.before, report.after, report.opChanges.values());
  if (rest.size > 0) rows.push(["Outside the rules", "", CLEAN_UP, formatChanges(rest)]);
  return rows.length > 0 ? pageTable(["Rule", "Times", "Equation", "Change in ops"], "wrll", rows) : "No rule fired.";
}

function ranking(title: string, spots: readonly Hotspot[], format: (amount: number) => string): Content {
  const sum = (part: readonly Hotspot[]) => part.reduce((all, { amount }) => all + amount, 0);
  const whole = sum(spots);
  const rest = spots.slice(MAX_HOTSPOTS);
  const others = rest.length > 0 ? [{ name: `${formatCount(rest.length)} more`, detail: "", amount: sum(rest) }] : [];
  const rows = [...spots.slice(0, MAX_HOTSPOTS), ...others].map(({ name, detail, amount }) => [
    markup`${name}<small>${detail}</small>`,
    format(amount),
    `${((100 * amount) / whole).toFixed(1)}%`,
    bar(amount / whole),
  ]);
  return card(title, rows.length > 0 ? pageTable(["", "Amount", "Share", ""], "lrrb", rows) : "None are known.");
}

function remains(model: Model, { after, notes, refusals }: OptimizeReport): Content {
  const ops = [...byFrequency(after)].map(([type, count]) => `${formatCount(count)}\u00a0${type}`);
  const obstacles = [
    ...notes,
    ...summarise(model).unsupported.map(
      ({ op, nodes, reason }) => `tgc cannot run ${op} (${plural(nodes.length, "node")}): ${reason}`,
    ),
    ...refusals.map(({ rule, node, reason }) => `${rule} was refused at ${quote(node)}: ${reason}`),
    ...openings(model).map(
      ({ node, reason, outlets }) => `${node} leaves ${plural(outlets.length, "tensor")} open: ${reason}`,
    ),
  ];
  return markup`<p>${plural(total(after), "node")}${ops.length > 0 && `: ${ops.join(", ")}`}.</p>${
    obstacles.length > 0 ? list(obstacles) : "No rule was refused, and every type and shape is known."
  }`;
}

async function picture(title: string, model: Model): Promise<Content> {
  const svg = await svgOf(diagramOf(model), MAX_EXTENT);
  const advice = markup`<p class="soft">The graph is too large for this page. To explore it, run
<code>tgc view MODEL</code>.</p>`;
  return card(title, svg === undefined ? advice : scrollingPicture(svg));
}

export interface Outcome {
  /** What became of the optimised model. */
  readonly verdict: string;
  readonly verification?: Verification;
  /** Where the verification's samples came from, if it had any. */
  readonly samples?: readonly string[];
}

function verificationLine({ verification, samples }: Outcome): Content {
  if (!verification) return markup`<p class="soft">The outputs were not compared. <code>--verify</code> does that.</p>`;
  const runs = plural(verification.runs.filter(({ status }) => status !== "skipped").length, "run");
  const inputs = samples ? `the samples of ${samples.map(quote).join(", ")}` : "made-up inputs";
  return verification.same
    ? markup`<p class="better">Verification passed: the outputs agree in ${runs}, with ${inputs}.</p>`
    : markup`<p class="worse">Verification failed, with ${inputs}.</p>`;
}

export async function optimizationPage(
  optimization: Optimization,
  original: Model,
  optimised: Model,
  outcome: Outcome,
): Promise<string> {
  const { input, report } = optimization;
  const source = original.clone().analyse();
  const sizes = usualSizes(source);
  const before = hotspotsOf(source, sizes);
  const after = hotspotsOf(optimised, sizes);
  const section = (title: string, ...cards: Content[]) => markup`<h2>${title}</h2>\n<div class="grid">${cards}</div>\n`;
  return page(`Optimising ${input.path}`, [
    markup`<p class="soft">${outcome.verdict}</p>`,
    verificationLine(outcome),
    tiles(optimization, before, after),
    assumptions(
      sizes,
      [before, after].some(({ flops, peakBytes }) => flops.isLowerBound || peakBytes.isLowerBound),
    ),
    outcome.verification && section("Verification", verificationCard(outcome.verification)),
    section("Before and after", card(undefined, opsTable(report))),
    section("What each rule did", card(undefined, rulesTable(report))),
    section(
      "Where the FLOPs are",
      ranking("By op", after.flopsByOp, formatAmount),
      ranking("By node", after.flopsByNode, formatAmount),
    ),
    section(
      "Where the bytes are",
      ranking("Weights", after.weights, formatBytes),
      ranking("Activations", after.activations, formatBytes),
    ),
    section("What remains", card(undefined, remains(optimised, report))),
    section("The graphs", await picture("Before", source), await picture("After", optimised)),
  ]);
}
