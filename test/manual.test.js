import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import * as library from "../src/index.ts";
import { ROOT } from "./bin/process.js";

const pagesIn = (folder) =>
  readdirSync(join(ROOT, folder), { recursive: true })
    .filter((name) => name.endsWith(".md"))
    .map((name) => `${folder}/${name}`);

const PAGES = pagesIn("docs");

const proseOf = (page) => readFileSync(join(ROOT, page), "utf8").replace(/^```.*?^```/gms, "");
const linksOf = (page) =>
  proseOf(page)
    .replace(/`.*?`/g, "")
    .match(/(?<=\]\()(?!https?:)[^)]+/g) ?? [];

/** As GitHub names a heading. */
const anchorOf = (heading) =>
  heading
    .toLowerCase()
    .replace(/[^\w -]/g, "")
    .replaceAll(" ", "-");

test.each(["README.md", "CHANGELOG.md", "CONTRIBUTING.md", ...pagesIn("fixtures"), ...PAGES])(
  "each link in %s leads somewhere",
  (page) => {
    const isBroken = (link) => {
      const [file, anchor] = link.split("#");
      const target = file ? join(dirname(page), file) : page;
      if (!existsSync(join(ROOT, target))) return true;
      return (
        anchor !== undefined &&
        !proseOf(target)
          .match(/(?<=^#+ ).*/gm)
          .map(anchorOf)
          .includes(anchor)
      );
    };
    expect(linksOf(page).filter(isBroken)).toEqual([]);
  },
);

test("the index lists every page", () => {
  const listed = linksOf("docs/README.md").map((link) => `docs/${link}`);
  expect(["docs/README.md", ...listed]).toEqual(expect.arrayContaining(PAGES));
});

test("the table of public names has just what the library exports", () => {
  const [table] = proseOf("docs/reference/library.md").match(/^\| For .*?\n\n/ms);
  const listed = [...table.matchAll(/`(\w+)`/g)].map(([, name]) => name);
  expect(listed.sort()).toEqual(Object.keys(library).sort());
});
