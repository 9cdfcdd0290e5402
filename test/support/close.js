const show = (tensor) => {
  const values = Array.from(tensor.data.slice(0, 48), (value) => (Object.is(value, -0) ? "-0" : String(value)));
  return `${tensor} [${values.join(", ")}${tensor.size > 48 ? ", …" : ""}]`;
};

/**
 * Throws unless both tensors have one type and shape, and |actual - expected| <= atol + rtol * |expected| throughout.
 * NaN equals NaN. Other types than floats must be equal.
 */
export function assertClose(actual, expected, { rtol = 1e-5, atol = 1e-6 } = {}) {
  const fail = (why) => {
    throw new Error(`${why}\n  actual:   ${show(actual)}\n  expected: ${show(expected)}`);
  };
  if (String(actual) !== String(expected)) fail("types or shapes differ");
  const [got, want] = [actual.data, expected.data];
  let worst;
  for (let at = 0; at < want.length; at++) {
    if (got[at] === want[at] || Object.is(got[at], want[at])) continue;
    const measurable = actual.dtype.includes("float") && Number.isFinite(got[at]) && Number.isFinite(want[at]);
    const difference = measurable ? Math.abs(got[at] - want[at]) : Number.POSITIVE_INFINITY;
    if (measurable && difference <= atol + rtol * Math.abs(want[at])) continue;
    if (!worst || difference > worst.difference) worst = { at, difference };
  }
  if (worst) fail(`worst difference ${worst.difference} at ${worst.at}: ${got[worst.at]} for ${want[worst.at]}`);
}
