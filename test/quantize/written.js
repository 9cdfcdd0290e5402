/** Runs one form by itself, so that no optimiser changes the graph that a test has built. */
import { expect } from "vitest";
import { load } from "../../src/formats/load.ts";
import { toOnnx } from "../../src/formats/save.ts";
import { graphsOf, isStructural, storedValue } from "../../src/graph/op.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { SampleCalibration } from "../../src/quantize/calibration.ts";

/** `samples` are lists of inputs. The model that it gives, with all layers or with some, has been through a file. */
export async function applyForm(form, source, { samples = [], isChosen = () => true, isMadeUp, ...options } = {}) {
  const given = samples.map((inputs) => ({
    name: "sample",
    read: async () => new Map(source.inputs.map(({ name }, index) => [name, inputs[index]])),
  }));
  const isReal = samples.length > 0 && !isMadeUp;
  const calibration = new SampleCalibration(given, !isReal, isReal);
  const quantiser = await form.measure(source.clone().analyse(), isChosen, calibration, options);
  async function write(layers) {
    const model = quantiser.write(new Set(layers)).compact().analyse();
    model.checkEdges();
    return (await load(toOnnx(model))).analyse();
  }
  return { layers: quantiser.layers, notes: quantiser.notes.join("\n"), write, model: await write(quantiser.layers) };
}

const allNodes = (model) => graphsOf(model).flatMap((graph) => graph.order());

export const nodesOfType = (model, type) => allNodes(model).filter(({ op }) => op.type === type);

export const opTypes = (model) => allNodes(model).flatMap(({ op }) => (isStructural(op) ? [] : op.type));

/** The stored weights of more than a few elements. */
export const storedWeights = (model) =>
  allNodes(model)
    .flatMap(({ op }) => storedValue(op)?.weight ?? [])
    .filter(({ size }) => size >= 256);

/** The least decibels of signal to error of any output, on the reference interpreter. */
export function decibelsOf(model, original, inputs) {
  const exact = interpret(original, inputs);
  const fed = inputs.map((input, index) => input.cast(model.fact(model.inputs[index].outlet).dtype));
  const figures = interpret(model, fed).map((output, index) => {
    expect(output.shape).toEqual(exact[index].shape);
    const got = output.numbers();
    let signal = 0;
    let error = 0;
    for (const [at, value] of exact[index].numbers().entries()) {
      signal += value ** 2;
      error += (value - got[at]) ** 2;
    }
    return 10 * Math.log10(signal / error);
  });
  return Math.min(...figures);
}
