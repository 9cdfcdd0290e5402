/** The frame and the parts of a page that needs no network and runs no script. */
import { type Content, Markup, markup } from "./markup.ts";

const STYLE = new Markup(`
:root { color-scheme: light dark; --ink: light-dark(#101828, #e6e9ef); --soft: light-dark(#667085, #98a2b3);
  --line: light-dark(#e4e7ec, #2c3340); --card: light-dark(#fff, #181d27); --bar: #528bff; --old: light-dark(#d0d5dd, #475467) }
* { box-sizing: border-box }
body { margin: 0 auto; padding: 2rem 1.25rem 4rem; max-width: 74rem; font: 15px/1.5 system-ui, sans-serif;
  color: var(--ink); background: light-dark(#f8f9fb, #0c111d) }
h1 { margin: 0; font-size: 1.6rem } h2 { margin: 2.5rem 0 .6rem; font-size: 1.2rem } h3 { margin: 0 0 .5rem; font-size: 1rem }
h1, p, li, td { overflow-wrap: anywhere } p { margin: .4rem 0 .8rem } ul { margin: 0; padding-left: 1.2rem }
code { font: .85em ui-monospace, monospace } small, .soft, th, summary { color: var(--soft) } small { display: block }
summary { cursor: pointer } .better { color: light-dark(#067647, #47cd89) } .worse { color: light-dark(#b54708, #fdb022) }
.grid, .tiles { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fit, minmax(min(28rem, 100%), 1fr)) }
.tiles { grid-template-columns: repeat(auto-fit, minmax(11rem, 1fr)); margin: 1.5rem 0 .8rem }
.tiles b { display: block; font-size: 1.6rem }
.card { padding: 1rem 1.2rem; border: 1px solid var(--line); border-radius: 10px; background: var(--card); overflow-x: auto }
table { width: 100%; border-collapse: collapse; font-size: .92em } table + table { margin-top: 1rem }
th { font-weight: 500; text-align: left } th, td { padding: .3rem .5rem; vertical-align: top }
td { border-top: 1px solid var(--line) } .r { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.b { width: 24%; vertical-align: middle } .w { white-space: nowrap } .l { min-width: 9rem }
.bar { height: 7px; margin: 2px 0; border-radius: 4px; background: var(--bar) } .bar.old { background: var(--old) }
.picture { position: relative; max-height: min(48rem, 75vh); overflow: auto; background: #fff; border-radius: 6px }
.picture svg { display: block; margin: auto } .card:has(.picture) { grid-column: 1 / -1 }
.start { position: absolute; top: 0; width: 100%; height: 1px; scroll-initial-target: nearest }
@media (max-width: 40rem) {
  body { padding: 1.25rem .75rem 3rem } h1 { font-size: 1.25rem } .card { padding: .75rem } .b { display: none }
  .tiles { grid-template-columns: 1fr 1fr; gap: .6rem } .tiles b { font-size: 1.25rem } th, td { padding: .3rem }
  /* A row with two columns of prose puts each on a line of its own. */
  tr:has(.l + .l) { display: grid; grid-template-columns: 1fr auto }
  tr:has(.l + .l) .l { grid-column: 1 / -1; border: 0; padding-top: 0 }
}
`);

export const page = (title: string, body: Content): string =>
  markup`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${title}</title>
<style>${STYLE}</style>
<h1>${title}</h1>
${body}
</html>
`.source;

export const card = (title: string | undefined, body: Content): Markup =>
  markup`<div class="card">${title && markup`<h3>${title}</h3>`}${body}</div>\n`;

export const bar = (share: number, kind: "old" | "new" = "new"): Markup =>
  markup`<div class="bar ${kind}" style="width: ${(100 * share).toFixed(1)}%"></div>`;

/** `kinds` has a letter for each column: "l" for text, "w" for text that stays whole, "r" for figures, "b" for bars. */
export function pageTable(heads: readonly string[], kinds: string, rows: readonly (readonly Content[])[]): Markup {
  const head = heads.map((text, column) => markup`<th class="${kinds[column]}">${text}`);
  const cells = (row: readonly Content[]) => row.map((cell, column) => markup`<td class="${kinds[column]}">${cell}`);
  return markup`<table><tr>${head}\n${rows.map((row) => markup`<tr>${cells(row)}\n`)}</table>`;
}

/** An SVG from Graphviz at its own size. It scrolls, and opens at its first box, as a wide one has empty corners. */
export function scrollingPicture(svg: string): Markup {
  const width = /width="(\d+)pt"/.exec(svg)?.[1] ?? 0;
  const x = /class="node">.*? d="M([\d.]+)/s.exec(svg)?.[1] ?? 0;
  const start = markup`<div class="start" style="left: clamp(0pt, ${x}pt - 65%, ${width}pt - 100%)"></div>`;
  return markup`<div class="picture" tabindex="0">${start}${new Markup(svg)}</div>`;
}
