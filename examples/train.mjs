// Trains a classifier of points on three spiral arms, and saves it: node examples/train.mjs [spirals.onnx]
import { save, Tensor } from "tgc";
import * as g from "tgc/builder";

const [ARMS, POINTS, HIDDEN, STEPS] = [3, 300, 32, 400];
const [RATE, MOMENTUM] = [0.2, 0.9];

let state = 1;
/** From -1 to 1, and the same on every run. */
function random() {
  state = (state * 48271) % 2147483647;
  return (2 * state) / 2147483647 - 1;
}

const points = g.placeholder("points", "float32", ["batch", 2]);
const labels = g.placeholder("labels", "int64", ["batch"]);

function spirals() {
  const arms = Array.from({ length: POINTS }, (_, index) => index % ARMS);
  const coordinates = arms.map((arm) => {
    const radius = 0.55 + 0.45 * random();
    const angle = (2 * Math.PI * arm) / ARMS + 3 * radius + 0.3 * random();
    return [radius * Math.cos(angle), radius * Math.sin(angle)];
  });
  return new g.Feed().add(points, coordinates).add(labels, arms);
}

const weights = [];
function dense(name, x, inputs, outputs) {
  const initial = Array.from({ length: inputs * outputs }, () => random() / Math.sqrt(inputs));
  const w = g.variable(`${name}.weight`, Tensor.from(initial, [inputs, outputs]));
  const b = g.variable(`${name}.bias`, Tensor.zeros([outputs]));
  weights.push(w, b);
  return g.gemm(x, w, b);
}

const logits = dense("output", g.tanh(dense("hidden", points, 2, HIDDEN)), HIDDEN, ARMS);
const loss = g.softmaxCrossEntropyLoss(logits, labels);
const arm = g.argMax(logits, { axis: 1, keepdims: false });
const accuracy = g.reduceMean(g.cast(g.equal(arm, labels), { to: "float32" }), { keepdims: false });

// Gradient descent with momentum. Each pair is a variable and its next contents.
const updates = g.gradients(loss, weights).flatMap((gradient, index) => {
  const weight = weights[index];
  const velocity = g.variable(`${weight.name}.velocity`, Tensor.zeros(weight.contents.shape));
  const next = g.add(g.mul(velocity, MOMENTUM), gradient);
  return [
    [velocity, next],
    [weight, g.sub(weight, g.mul(next, RATE))],
  ];
});

const training = spirals();
for (let step = 0; step < STEPS; step++) {
  const [current, ...results] = await g.evaluate([loss, ...updates.map(([, next]) => next)], training);
  for (const [index, [variable]] of updates.entries()) variable.assign(results[index]);
  if (step % 100 === 0) console.log(`step ${step}: loss ${current.get().toFixed(3)}`);
}
console.log(`accuracy on new points: ${(await accuracy.eval(spirals())).get().toFixed(3)}`);

const path = process.argv[2] ?? "spirals.onnx";
await save(g.toModel({ probabilities: g.softmax(logits), arm }), path);
console.log(`saved ${path}`);
