// Draws how much each pixel sways the digits model's answer: node examples/saliency.mjs
import { fileURLToPath } from "node:url";
import { load } from "tgc";
import * as g from "tgc/builder";

const SHADES = " .:-=+*#%@";
const SEVEN = [" =@@@@% ", " .::=@* ", "    +@. ", "  +%@@%:", "  :%@-. ", "   @*   ", "  +@.   ", "  %*    "];

const digits = await load(fileURLToPath(new URL("../fixtures/digits/model.onnx", import.meta.url)));

const pixels = g.placeholder("pixels", "float32", [8, 8]);
const { probabilities } = g.call(digits, { image: g.unsqueeze(pixels, [0]) });
const confidence = g.reduceMax(probabilities);
const [gradient] = g.gradients(g.log(confidence), [pixels]);
const saliency = g.div(g.abs(gradient), g.reduceMax(g.abs(gradient)));

const picture = SEVEN.map((row) => [...row].map((shade) => SHADES.indexOf(shade) / (SHADES.length - 1)));
const digit = g.argMax(probabilities, { axis: 1 });
const [image, map, answer] = await g.evaluate([pixels, saliency, digit], new g.Feed().add(pixels, picture));

const draw = (tensor, row) =>
  Array.from(tensor.slice(0, row, 1).data, (level) => SHADES[Math.round(level * (SHADES.length - 1))].repeat(2)).join(
    "",
  );

console.log(`${`read as ${answer.get()}`.padEnd(20)}saliency`);
for (let row = 0; row < 8; row++) console.log(`|${draw(image, row)}|  |${draw(map, row)}|`);
