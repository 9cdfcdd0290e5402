/** The page's entry point. */
import { startingSource } from "../connect/index.ts";

startingSource()
  ?.ask("graph", {})
  .then(({ model }) => document.body.append(`${model.file} has ${model.graph.nodes.length} nodes.`));
