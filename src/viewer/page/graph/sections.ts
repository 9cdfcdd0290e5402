/** Cuts a long run of boxes into sections, at the places where few tensors cross. */

/** A tensor's life, from the place of the box that gives it to that of its last reader. */
export type Span = readonly [from: number, to: number];

const SECTION_SIZE = 24;
const MAX_SECTIONS = 20;

/** How much shorter or longer than the others a section may be, to end at a narrow place. */
const SLACK = 0.5;

export function cutIntoSections<T>(boxes: readonly T[], spans: Iterable<Span>): T[][] {
  // `crossing[place]` counts the tensors that a cut before that place would sever.
  const crossing = new Int32Array(boxes.length + 1);
  for (const [from, to] of spans) {
    crossing[from + 1]++;
    crossing[to + 1]--;
  }
  for (let place = 1; place < crossing.length; place++) crossing[place] += crossing[place - 1];

  const size = Math.max(SECTION_SIZE, Math.ceil(boxes.length / MAX_SECTIONS));
  const slack = Math.floor(size * SLACK);
  const sections: T[][] = [];
  let start = 0;
  while (boxes.length - start > size + slack) {
    const even = start + size;
    const cost = (place: number) => crossing[place] + Math.abs(place - even) / size;
    let cut = even;
    for (let place = even - slack; place <= Math.min(even + slack, boxes.length - slack); place++) {
      if (cost(place) < cost(cut)) cut = place;
    }
    sections.push(boxes.slice(start, cut));
    start = cut;
  }
  return [...sections, boxes.slice(start)];
}
