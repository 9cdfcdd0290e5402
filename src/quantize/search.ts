/**
 * Finds a few layers to keep at the higher precision, in a number of trials that grows with the logarithm of the number
 * of layers. The errors that layers cause in an output roughly add up, so one trial can clear a whole group of them.
 */

/** Tries the model with these layers at the lower precision. Gives its error: 1 less its lowest cosine. */
export type Trial<Layer> = (lowered: ReadonlySet<Layer>) => Promise<number>;

/** For each doubling of the number of layers: how many groups are split, and how many kept layers get a second chance. */
const SPLITS = 3;
const RETRIES = 2;

const doublings = (count: number) => Math.ceil(Math.log2(count + 1));

/**
 * The layers, with those that harm the outputs most first. The group with the greatest error is halved again and again.
 * Within a group that remains, the blame is shared by `lossOf`, the error of each layer at its own output.
 */
export async function rankByHarm<Layer>(
  layers: readonly Layer[],
  lossOf: (layer: Layer) => number,
  trial: Trial<Layer>,
  allowed: number,
): Promise<Layer[]> {
  const groups = new Set([{ members: layers, error: Number.POSITIVE_INFINITY }]);
  for (let splits = SPLITS * doublings(layers.length); splits > 0; splits--) {
    const open = [...groups].filter(({ members }) => members.length > 1);
    // The harmful layers stand alone by now, and the rest leave room to spare.
    if (open.reduce((sum, { error }) => sum + error, 0) <= allowed / 2) break;
    const worst = open.reduce((a, b) => (b.error > a.error ? b : a));
    groups.delete(worst);
    const middle = worst.members.length >> 1;
    for (const members of [worst.members.slice(0, middle), worst.members.slice(middle)]) {
      groups.add({ members, error: await trial(new Set(members)) });
    }
  }
  const blamed = [...groups].flatMap(({ members, error }) => {
    const total = members.reduce((sum, layer) => sum + lossOf(layer), 0);
    return members.map((layer) => ({ layer, harm: error * (total > 0 ? lossOf(layer) / total : 1 / members.length) }));
  });
  return blamed.sort((a, b) => b.harm - a.harm).map(({ layer }) => layer);
}

/**
 * The layers to keep, out of `ranked`, so that the others pass. Lowering all of them is known to fail. If the result
 * is not all of them, it has passed a trial.
 */
export async function chooseKept<Layer>(
  ranked: readonly Layer[],
  passes: (lowered: ReadonlySet<Layer>) => Promise<boolean>,
): Promise<Layer[]> {
  let tooFew = 0;
  let enough = ranked.length;
  while (enough - tooFew > 1) {
    // Few layers are enough as a rule, so the count is doubled before the interval is halved.
    const count = Math.min(Math.max(2 * tooFew, 1), (tooFew + enough) >> 1);
    if (await passes(new Set(ranked.slice(count)))) enough = count;
    else tooFew = count;
  }
  // The last of these was needed. One before it may have been ranked too high.
  let lowered = new Set(ranked.slice(enough));
  const doubtful = ranked.slice(0, Math.max(enough - 1, 0)).slice(-RETRIES * doublings(ranked.length));
  for (const layer of doubtful.reverse()) {
    const more = new Set([...lowered, layer]);
    if (await passes(more)) lowered = more;
  }
  return ranked.filter((layer) => !lowered.has(layer));
}
