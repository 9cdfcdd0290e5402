import fc from "fast-check";
import { expect, test } from "vitest";
import { itemAt, itemsOf, listOf, withItem, withoutItem } from "../../src/tensor/persistent-list.ts";
import { range } from "../../src/tensor/shape.ts";

const edits = fc.array(fc.record({ from: fc.nat(), at: fc.nat(), inserts: fc.boolean() }), { maxLength: 80 });

test("every version of a list keeps its items, whichever version is edited next", () => {
  fc.assert(
    fc.property(fc.constantFrom(0, 1, 31, 32, 33, 1024, 1025), edits, (length, steps) => {
      const versions = [{ list: listOf(range(length)), array: range(length) }];
      for (const [step, { from, at, inserts }] of steps.entries()) {
        const { list, array } = versions.at(-1 - ((from % 3) % versions.length));
        const removes = !inserts && array.length > 0;
        const position = at % (array.length + Number(!removes));
        if (removes) versions.push({ list: withoutItem(list, position), array: array.toSpliced(position, 1) });
        else versions.push({ list: withItem(list, position, ~step), array: array.toSpliced(position, 0, ~step) });
      }
      for (const { list, array } of versions) {
        expect(itemsOf(list).join()).toBe(array.join());
        expect(Array.from(list, (_, position) => itemAt(list, position)).join()).toBe(array.join());
      }
    }),
    { numRuns: 30, seed: 1 },
  );
});

test("a list that is appended to stays shallow, and can be emptied from the front", () => {
  const depthOf = (node) => (node.children ? 1 + depthOf(node.children[0]) : 0);
  let list = range(3000).reduce((longer, item) => withItem(longer, item, item), listOf([]));
  expect(depthOf(list)).toBe(2);
  for (const item of range(3000)) {
    if (itemAt(list, 0) !== item) expect.unreachable(`item ${item} is lost`);
    list = withoutItem(list, 0);
  }
  expect(itemsOf(list)).toEqual([]);
});
