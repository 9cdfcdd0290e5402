/** Makes elements. Text only ever becomes a text node or an attribute's value, so a model cannot inject markup. */

export type Content = Node | string | false | undefined | readonly Content[];

/** A function is a listener for the event of that name. */
type Attributes = Readonly<Record<string, string | number | boolean | undefined | ((event: Event) => void)>>;

export const nodesOf = (content: Content): (Node | string)[] =>
  typeof content === "string" || content instanceof Node ? [content] : content ? content.flatMap(nodesOf) : [];

function fill<E extends Element>(element: E, attributes: Attributes, content: Content): E {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  for (const node of nodesOf(content)) element.append(node);
  return element;
}

export const html = <T extends keyof HTMLElementTagNameMap>(
  tag: T,
  attributes: Attributes = {},
  ...content: Content[]
) => fill(document.createElement(tag), attributes, content);

export const svg = <T extends keyof SVGElementTagNameMap>(tag: T, attributes: Attributes = {}, ...content: Content[]) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

/** Replaces an element's content. The keyboard's focus goes to the control that takes the place of the one it was on. */
export function refill(element: HTMLElement, ...content: Content[]): void {
  const controls = () => [...element.querySelectorAll<HTMLElement>("button, select, summary")];
  const place = document.activeElement instanceof HTMLElement ? controls().indexOf(document.activeElement) : -1;
  element.replaceChildren(...nodesOf(content));
  if (place >= 0) (controls()[place] ?? controls()[0])?.focus({ preventScroll: true });
}

const ICONS = {
  search: "M9 3.5a5.5 5.5 0 1 0 0 11a5.5 5.5 0 0 0 0-11M13 13l4 4",
  open: "M2.5 5.5a1 1 0 0 1 1-1h4l2 2h7a1 1 0 0 1 1 1v7.5a1 1 0 0 1-1 1h-13a1 1 0 0 1-1-1z",
  download: "M10 3v10M6 9l4 4l4-4M4 16.5h12",
  theme: "M16.5 11.5a6.7 6.7 0 1 1-8-8a5.3 5.3 0 0 0 8 8z",
  plus: "M10 4.5v11M4.5 10h11",
  minus: "M4.5 10h11",
  fit: "M3.5 7.5v-4h4M12.5 3.5h4v4M16.5 12.5v4h-4M7.5 16.5h-4v-4",
  fold: "M6 3.5l4 4l4-4M6 16.5l4-4l4 4",
  close: "M5 5l10 10M15 5l-10 10",
  compare: "M3 6.5h12M12 3.5l3 3l-3 3M17 13.5h-12M8 10.5l-3 3l3 3",
  up: "M5 12.5l5-5l5 5",
  logo: "M7 2.5h6v4h-6zM2 13.5h6v4h-6zM12 13.5h6v4h-6zM10 6.5v3.5M5 13.5v-3.5h10v3.5",
};

export const icon = (name: keyof typeof ICONS) =>
  svg("svg", { class: "icon", viewBox: "0 0 20 20", "aria-hidden": true }, svg("path", { d: ICONS[name] }));

export const button = (label: Content, click: () => void, style = "") =>
  html("button", { type: "button", class: style, click }, label);

export const iconButton = (name: keyof typeof ICONS, label: string, click: () => void) =>
  html("button", { type: "button", class: "square", title: label, "aria-label": label, click }, icon(name));

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));
