import type { BodyRun, BodyRuns } from "../ops/context.ts";
import type { Value } from "../tensor/value.ts";

/**
 * Gives a node the result of each body that it asks for, until it has its own. A failure is thrown inside the
 * node. It returns a promise only if `runBody` does.
 */
export function driveBodies<Result>(
  node: BodyRuns<Result>,
  runBody: (request: BodyRun) => Value[] | Promise<Value[]>,
  first = node.next([]),
): Result | Promise<Result> {
  let step = first;
  while (!step.done) {
    let results: Value[] | Promise<Value[]>;
    try {
      results = runBody(step.value);
    } catch (error) {
      step = node.throw(error);
      continue;
    }
    if (results instanceof Promise) {
      return results.then(
        (values) => driveBodies(node, runBody, node.next(values)),
        (error) => driveBodies(node, runBody, node.throw(error)),
      );
    }
    step = node.next(results);
  }
  return step.value;
}
