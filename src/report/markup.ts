/** HTML, SVG and Graphviz's labels, in which whatever is not yet markup stays text. */
import { printable } from "../errors.ts";

export class Markup {
  constructor(readonly source: string) {}
}

export type Content = Markup | string | number | false | undefined | readonly Content[];

function sourceOf(content: Content): string {
  if (content instanceof Markup) return content.source;
  if (content === undefined || content === false) return "";
  if (typeof content === "object") return content.map(sourceOf).join("");
  // XML has no way to write a lone surrogate or the two non-characters.
  return printable(String(content))
    .replace(/[\p{Cs}\ufffe\uffff]/gu, "\ufffd")
    .replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export const markup = (parts: TemplateStringsArray, ...contents: Content[]): Markup =>
  new Markup(String.raw({ raw: parts }, ...contents.map(sourceOf)));
