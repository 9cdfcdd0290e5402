import { Graphviz } from "@hpcc-js/wasm-graphviz";

addEventListener("message", async ({ data }) => postMessage((await Graphviz.load()).layout(data, "json")));
