/** The functions that formulas call. */
export const FORMULA_FUNCTIONS = [
  /* wgsl */ `
fn erf(x: f32) -> f32 {
  let t = 1 / (1 + 0.3275911 * abs(x));
  return sign(x) * (1 - t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)))) * exp(-x * x));
}
fn maximum(a: f32, b: f32) -> f32 { return select(select(max(a, b), a, is_nan(a)), b, is_nan(b)); }
fn minimum(a: f32, b: f32) -> f32 { return select(select(min(a, b), a, is_nan(a)), b, is_nan(b)); }
`,
];
