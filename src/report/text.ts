/** What the reports share: styles, tables and figures. */

type Paint = (text: string) => string;

/** How a report marks text. The caller knows whether it is writing to a terminal. */
export type Style = Readonly<Record<"bold" | "dim" | "red" | "green" | "yellow", Paint>>;

export const PLAIN: Style = { bold: String, dim: String, red: String, green: String, yellow: String };

/** A cell is painted after it is measured, as colour codes take no room. */
export type TableCell = string | readonly [text: string, paint: Paint];

/** A cell wider than this overflows its column, so that one long name does not push every row aside. */
const MAX_WIDTH = 48;

/** Rows as aligned lines. `align` has an "l" or an "r" for each column; left is the default. */
export function table(rows: readonly (readonly TableCell[])[], align = ""): string[] {
  const cells = rows.map((row) => row.map((cell) => (typeof cell === "string" ? ([cell, String] as const) : cell)));
  const widths: number[] = [];
  for (const row of cells) {
    for (const [column, [{ length }]] of row.entries()) {
      widths[column] = Math.max(widths[column] ?? 0, length > MAX_WIDTH ? 0 : length);
    }
  }
  return cells.map((row) =>
    row
      .map(([text, paint], column) => {
        const gap = " ".repeat(Math.max(widths[column] - text.length, 0));
        return align[column] === "r" ? gap + paint(text) : paint(text) + gap;
      })
      .join("  ")
      .trimEnd(),
  );
}

/** 1234567 as "1,234,567". */
export const formatCount = (count: number): string => String(count).replace(/\B(?=(\d{3})+$)/g, ",");

export const plural = (count: number, noun: string): string => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export function formatBytes(bytes: number): string {
  if (bytes < 1000) return `${bytes} B`;
  const units = ["kB", "MB", "GB", "TB"];
  let [figure, unit] = [bytes / 1000, 0];
  for (; figure >= 999.95 && unit < units.length - 1; unit++) figure /= 1000;
  return `${figure.toFixed(1)} ${units[unit]}`;
}

export const total = (counts: ReadonlyMap<string, number>): number => [...counts.values()].reduce((a, b) => a + b, 0);

/** The most frequent first, then by name. */
export function byFrequency(counts: ReadonlyMap<string, number>): Map<string, number> {
  return new Map([...counts].sort(([a, m], [b, n]) => n - m || (a < b ? -1 : 1)));
}
