/** All that is known of the selected node, group or output. */
import { plural } from "../../../report/text.ts";
import type { KernelData, NodeData, TensorId } from "../../protocol.ts";
import { flopsOf, weightsOf } from "../costs.ts";
import { button, type Content, html } from "../dom.ts";
import { ancestorsOf, type Box, membersOf, opsIn } from "../graph/box.ts";
import { readsOf } from "../graph/model-index.ts";
import type { Outline } from "../graph/outline.ts";
import { formatAmount, formatTime } from "../sizes.ts";
import type { State } from "../state.ts";
import {
  breakable,
  changeRows,
  code,
  finding,
  idLink,
  link,
  list,
  nodeLink,
  note,
  once,
  onRequest,
  opCounts,
  rows,
  type Sheet,
  section,
} from "./parts.ts";
import { weightDetails } from "./weight.ts";

const labelled = (label: string, content: Content) =>
  content && html("div", { class: "labelled" }, html("span", {}, label), content);

class Details {
  constructor(
    private readonly state: State,
    private readonly outline: Outline,
    private readonly key: string,
  ) {}

  #tensor(id: TensorId, lead: string | undefined, ...links: Content[]): Content {
    const { sizes } = this.state;
    const { name = "", fact = {} } = this.outline.index.tensors.get(id) ?? {};
    const values = fact.values ? `[${sizes.texts(fact.values).join(", ")}]` : this.outline.index.weight(id)?.preview;
    return html(
      "div",
      { class: "tensor" },
      html("p", {}, lead && html("span", { class: "slot" }, lead), breakable(name)),
      html("p", {}, code(sizes.fact(fact) + (values === undefined ? "" : ` = ${values}`))),
      links,
    );
  }

  #input(id: TensorId, lead?: string): Content {
    const { index } = this.outline;
    const weight = index.weight(id);
    const origin = index.origin(id);
    const source = weight ? link(this.state, weight.id, "Range and histogram") : origin && nodeLink(this.state, origin);
    return this.#tensor(id, lead, labelled(weight ? "weight" : "from", source));
  }

  #output(id: TensorId): Content {
    const readers = [
      ...this.outline.index.readers(id).map((reader) => () => nodeLink(this.state, reader)),
      ...(this.outline.outputs.get(id) ?? []).map(
        (box) => () => link(this.state, box.key, [html("b", {}, "output"), ` ${box.title}`]),
      ),
    ];
    const links = list(`readers ${id}`, readers, (make) => make(), 4) ?? html("span", {}, "nothing");
    return this.#tensor(id, undefined, labelled("to", links));
  }

  /** The groups around a box, and the button that opens or closes it. */
  #place(box: Box): Content {
    const { state } = this;
    const around = ancestorsOf(box).slice(0, -1).reverse();
    const crumbs = around.map((group, at) => [at > 0 && " › ", link(state, group.key, group.title)]);
    const isOwn = box.key === this.key && box.children.length > 0;
    return [
      around.length > 0 && html("nav", { "aria-label": "Groups around it" }, "in ", crumbs),
      isOwn &&
        html(
          "p",
          {},
          button(state.view?.open.has(box) ? "Close in the graph" : "Open in the graph", () => state.toggle(box)),
        ),
    ];
  }

  #cost(box: Box): Content {
    const { sizes, answers, timedAt, side } = this.state;
    const { index } = this.outline;
    const flops = flopsOf(box, sizes);
    const weightBytes = sizes.total(weightsOf(box, index).map(({ bytes }) => bytes));
    const ids = new Set(opsIn(box).map(({ id }) => id));
    const timing = side === "first" && timedAt && answers.peek("timing", { sizes: timedAt.values })?.value;
    const timed = timing ? timing.kernels.filter(({ nodes }) => nodes.some((id) => ids.has(id))) : [];
    const time = formatTime(timed.reduce((sum, { milliseconds }) => sum + milliseconds, 0));
    const formula = box.node?.flops?.value;
    return section(
      "Cost",
      rows([
        ["Arithmetic", formatAmount(flops, "FLOP")],
        ["As a formula", typeof formula === "string" && code(formula)],
        ["Outputs", formatAmount(sizes.total(membersOf(box).map(({ node }) => node?.bytes)), "B")],
        ["Weights", weightBytes.value > 0 && formatAmount(weightBytes, "B")],
        ["Measured time", timed.length > 0 && (timedAt === sizes ? time : `${time} at ${timedAt?.description}`)],
      ]),
      sizes.description !== "" && note(`At ${sizes.description}.`),
    );
  }

  #findings(nodes: readonly NodeData[]): Content {
    const { state } = this;
    if (state.side !== "first") return undefined;
    const ids = new Set(nodes.map(({ id }) => id));
    const where = (id?: string) => id !== this.key && idLink(state, id, "first");
    const content = () =>
      once(state.answers.get("findings", {}), "Checking the model…", (all) => {
        const own = all.filter(({ node }) => node !== undefined && ids.has(node));
        return list(`findings ${this.key}`, own, (one) => finding(one, where(one.node)), 3);
      });
    return section("Findings", onRequest(state, "findings", "Check the model with lint", content));
  }

  #kernel(node: NodeData): Content {
    const { state } = this;
    const describe = ({ kind, nodes }: KernelData): Content => {
      const others = nodes.filter((id) => id !== node.id);
      return [
        html("p", {}, code(kind), others.length === 0 ? ", by itself" : ", fused with"),
        list(`fused ${node.id}`, others, (id) => idLink(state, id, "first")),
      ];
    };
    const content = () =>
      once(state.answers.get("kernels", {}), "Finding the kernels…", (kernels) => {
        const own = kernels.filter(({ nodes }) => nodes.includes(node.id));
        if (own.length > 0) return own.map(describe);
        const call = this.outline.index.callAround(node);
        return call
          ? note(["The kernels inside a function are credited to its call, ", nodeLink(state, call), "."])
          : note("It needs no kernel of its own.");
      });
    return section("Kernel", onRequest(state, "kernels", "What does it fuse with?", content));
  }

  #fate(node: NodeData): Content {
    const { state } = this;
    const isBefore = state.side === "first";
    const content = () =>
      once(state.answers.get("optimized", {}), "Optimising…", ({ removed, added, kept }) => {
        const rule = (isBefore ? removed : added).find((entry) => entry.node === node.id)?.rule;
        if (rule !== undefined) return html("p", {}, `${isBefore ? "Removed" : "Made"} by the rule `, code(rule), ".");
        const pair = kept.find(([before, after]) => (isBefore ? before : after) === node.id);
        if (!pair) return note("No rule is on record for it.");
        return html(
          "p",
          {},
          "Kept. ",
          isBefore
            ? link(state, pair[1], "Show it after", "optimized")
            : link(state, pair[0], "Show it before", "first"),
        );
      });
    return section("Optimize", onRequest(state, "optimized", "What does optimize do to it?", content));
  }

  #difference(node: NodeData): Content {
    const { state } = this;
    const isFirst = state.side === "first";
    const content = once(state.answers.get("diff", {}), "Comparing…", ({ nodes, kept }) => {
      const weights = readsOf(node).flatMap((tensor) => this.outline.index.weight(tensor) ?? []);
      const entryOf = ({ id }: NodeData) => nodes.find(({ before, after }) => (isFirst ? before : after) === id);
      const own = entryOf(node);
      if (own && own.status !== "changed") return html("p", {}, `Only in the ${state.side} model.`);
      const other = kept.find((pair) => pair[isFirst ? 0 : 1] === node.id)?.[isFirst ? 1 : 0];
      return [
        own ? changeRows(own.changes) : note("The node itself is the same in both."),
        weights.filter(entryOf).map((weight) => labelled("differs", nodeLink(state, weight))),
        other !== undefined && link(state, other, "Show it in the other model", isFirst ? "second" : "first"),
      ];
    });
    return section("Difference", content);
  }

  ofNode(node: NodeData, box: Box): Sheet {
    const { state } = this;
    const isOp = node.role === "op";
    const inputs = [
      ...node.inputs.flatMap((id, slot) => (id ? [{ id, lead: node.inputNames?.[slot] }] : [])),
      ...(node.captures ?? []).map((id) => ({ id, lead: "captured" })),
      ...(node.outer ? [{ id: node.outer, lead: "outside" }] : []),
    ];
    const weights = readsOf(node).flatMap((tensor) => this.outline.index.weight(tensor) ?? []);
    const findings = this.#findings([node, ...weights]);
    const areFindingsKnown = state.answers.peek("findings", {})?.value !== undefined;
    const content = [
      this.#place(box),
      node.fault !== undefined && html("p", { class: "fault" }, node.fault),
      node.notes?.map((text) => note(text)),
      areFindingsKnown && findings,
      node.hasWeight && section("Values", weightDetails(state, node)),
      section("Attributes", rows(node.attributes.map(({ name, text }) => [name, code(text)]))),
      section(
        "Inputs",
        list(`inputs ${node.id}`, inputs, ({ id, lead }) => this.#input(id, lead)),
      ),
      section(
        isOp ? "Outputs" : "Tensor",
        list(`outputs ${node.id}`, node.outputs, ({ id }) => this.#output(id)),
      ),
      isOp && this.#cost(box),
      isOp && state.side === "first" && this.#kernel(node),
      state.side !== "second" && (isOp || node.role === "weight") && this.#fate(node),
      state.side !== "optimized" && state.secondFile !== undefined && this.#difference(node),
      !areFindingsKnown && findings,
    ];
    return { title: isOp ? node.op : node.role[0].toUpperCase() + node.role.slice(1), subtitle: node.name, content };
  }

  ofOutput(box: Box, tensor: TensorId): Sheet {
    return {
      title: "Output",
      subtitle: box.title,
      content: [this.#place(box), section("Tensor", this.#input(tensor))],
    };
  }

  ofGroup(box: Box): Sheet {
    const { index, outputs } = this.outline;
    const members = membersOf(box);
    if (box.kind === "ports") {
      const items = list(`members ${box.key}`, members, ({ key, title }) => link(this.state, key, title), 30);
      return {
        title: box.title,
        subtitle: plural(members.length, members[0].kind),
        content: [this.#place(box), items],
      };
    }
    const nodes = new Set(members.flatMap(({ node }) => node ?? []));
    const isOutside = (node?: NodeData) => node !== undefined && !nodes.has(node);
    const reads = new Set([...nodes].flatMap(readsOf));
    const entering = [...reads].filter((id) => isOutside(index.producer(id)) && !index.weight(id));
    const leaving = [...nodes]
      .flatMap((node) => node.outputs)
      .filter(({ id }) => outputs.has(id) || index.readers(id).some(isOutside));
    const ops = opsIn(box);
    const content = [
      this.#place(box),
      this.#cost(box),
      this.#findings([...ops, ...weightsOf(box, index)]),
      section(
        "Inputs",
        list(`inputs ${box.key}`, entering, (id) => this.#input(id), 4),
      ),
      section(
        "Outputs",
        list(`outputs ${box.key}`, leaving, ({ id }) => this.#output(id), 4),
      ),
      section("Ops", opCounts(`ops ${box.key}`, ops)),
    ];
    return { title: box.title, subtitle: `A group of ${plural(ops.length, "op")}`, content };
  }
}

/** Undefined if nothing is selected. */
export function selectionSheet(state: State): Sheet | undefined {
  const { selected, selectedBox: box, view } = state;
  if (selected === undefined || !box || !view) return undefined;
  const details = new Details(state, view.outline, selected);
  const node = view.outline.index.nodes.get(selected);
  if (node) return details.ofNode(node, box);
  return box.tensor ? details.ofOutput(box, box.tensor) : details.ofGroup(box);
}
