/** Weights in bytes with a scale for each channel, and activations that are quantised as they come. */
import { present } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import { Exactness, WHY_EXACT } from "../exactness.ts";
import type { Form, Layer, Site } from "../form.ts";
import { noteOtherFloats, stayFloat32 } from "../notes.ts";
import { measureMeans } from "./means.ts";
import { type Table, tablesOf } from "./tables.ts";
import { tieCopies } from "./ties.ts";
import { type Operand, type Use, Uses } from "./uses.ts";
import { writeDynamic } from "./write.ts";

/** The first opset with DynamicQuantizeLinear, and the first in which Mul broadcasts. */
const OPSETS = { products: 11, others: 7 };

function findUses(model: Model, isChosen: (site: Site) => boolean): Uses {
  const found = new Uses(model);
  return tieCopies(model, found.all.filter(isChosen)) ? new Uses(model) : found;
}

export const dynamicInt8: Form<object> = {
  needsSamples: false,
  opsetFor: (model) => (new Uses(model).all.some(({ kind }) => kind === "product") ? OPSETS.products : OPSETS.others),
  async measure(model, isChosen, calibration) {
    const found = findUses(model, isChosen);
    const notes = noteOtherFloats(model);
    let uses = found.worthwhile(found.all.filter(isChosen));
    const decline = (test: (use: Use) => boolean, reason: string) => {
      const declined = new Set(uses.filter(test));
      if (declined.size > 0) notes.push(`${stayFloat32([...declined].map(({ node }) => node))}: ${reason}`);
      uses = found.worthwhile(uses.filter((use) => !declined.has(use)));
    };
    const isConvolution = ({ kind }: Use) => kind === "convolution";
    const exactness = new Exactness();
    const weightsOf = ({ operands }: Use) => operands.map(({ weight }) => weight);
    decline((use) => exactness.isNeeded(use, weightsOf(use)), WHY_EXACT);
    if (!uses.every(isConvolution)) {
      decline(isConvolution, "a dynamically quantised convolution is slower than a float one; --to int8 takes them");
    } else if (uses.length > 0) {
      notes.push("the convolutions have 8-bit weights but compute in float32; --to int8 also makes them faster");
    }
    if (!uses.every((use) => found.isTiny(use))) uses = found.worthwhile(uses.filter((use) => !found.isTiny(use)));
    const tables = tablesOf(uses);
    const tableOf = (operand: Operand) => present(tables.get(operand));
    decline(({ operands }) => operands.some((operand) => !tableOf(operand).scales), "no scale fits the weights");
    // Made-up inputs still show much of the means, which biases and activations such as Relu set.
    await measureMeans(model, uses, tables, calibration);

    const counted = new Set<Table>();
    const layers = uses.map((use) => {
      const own = use.operands.map(tableOf).filter((table) => !counted.has(table) && counted.add(table));
      return { ...use, savedBytes: own.reduce((bytes, table) => bytes + table.savedBytes, 0) };
    });
    const write = (lowered: ReadonlySet<Layer>) =>
      writeDynamic(model, found.worthwhile(layers.filter((layer) => lowered.has(layer))), tables);
    return { layers, notes, write };
  },
};
