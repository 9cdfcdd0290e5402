/** The results of recorded cases. */
import { printable } from "../errors.ts";
import type { CaseResult } from "../verify/recorded.ts";
import type { Style } from "./text.ts";

export function casesData(cases: readonly CaseResult[]) {
  const count = (wanted: CaseResult["status"]) => cases.filter(({ status }) => status === wanted).length;
  return { passed: count("passed"), failed: count("failed"), skipped: count("skipped"), cases };
}

/** The last line is for scripts too, so it has no colour and no commas within numbers. */
export function formatCases(cases: readonly CaseResult[], style: Style): string {
  const { passed, failed, skipped } = casesData(cases);
  const failures = cases.flatMap(({ path, reason }) =>
    reason === undefined
      ? []
      : [`${style.red("FAIL")} ${printable(path)}`, ...reason.split("\n").map((line) => `  ${printable(line)}`)],
  );
  return [...failures, `${passed} passed, ${failed} failed${skipped > 0 ? `, ${skipped} skipped` : ""}`].join("\n");
}
