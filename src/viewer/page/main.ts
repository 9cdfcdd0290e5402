/** The viewer's page: its frame, and the opening of a model into it. */
import { type GivenFile, openFiles, startingSource } from "../connect/index.ts";
import type { Source } from "../protocol.ts";
import { clearAddress, followAddress } from "./address.ts";
import { Canvas } from "./canvas/canvas.ts";
import { layoutWorker } from "./canvas/graphviz.ts";
import { button, html, icon, refill } from "./dom.ts";
import { acceptDrops, fileDialog, save } from "./files.ts";
import { controls } from "./panels/controls.ts";
import { Notices } from "./panels/notices.ts";
import { searchBox } from "./panels/search-box.ts";
import { sidePanel } from "./panels/side-panel.ts";
import { State } from "./state.ts";
import { themeButton } from "./theme.ts";

const notices = new Notices();
const fileName = html("span", { class: "file" });
const modelTools = html("div", { class: "tools" });
const main = html("main");

const chooseFiles = fileDialog("files", (files) => openGiven(files));
const chooseFolder = fileDialog("folder", (files) => openGiven(files));
const chooseSecond = fileDialog("second", (files) => openGiven(files, true));

/** The open model. Aborting its controller takes it off the page. */
let current: { readonly state: State; readonly controller: AbortController } | undefined;
/** Counts the openings, so that a slow one cannot replace a later one. */
let openings = 0;

function toolButton(name: Parameters<typeof icon>[0], label: string, title: string, click: () => void): HTMLElement {
  return html(
    "button",
    { type: "button", class: "tool", title, "aria-label": title, click },
    icon(name),
    html("span", {}, label),
  );
}

function welcome(): HTMLElement {
  return html(
    "div",
    { class: "welcome" },
    icon("logo"),
    html("h2", {}, "Drop a model here"),
    html("p", {}, "An ONNX file with its data files, or their folder. Two models are compared."),
    html("div", {}, button("Choose files", chooseFiles, "primary"), button("Choose a folder", chooseFolder)),
    html("p", { class: "remark" }, "The files are read in this page, and are sent nowhere."),
  );
}

function askForMissing(names: readonly string[], isGiven: boolean): HTMLElement {
  const listed = names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");
  const advice = isGiven ? "Drop or choose what is missing" : "Drop or choose the model together with what is missing";
  return notices.add("warning", `The model's weights are in ${listed}, which was not found. ${advice}.`, [
    button("Choose files", chooseFiles),
    button("Choose a folder", chooseFolder),
  ]);
}

function download({ source }: State): void {
  void notices.during("Optimising, and writing the model…", async () => {
    const reason = source.lacks("download");
    if (reason !== undefined) throw new Error(reason);
    for (const file of await source.download()) save(file);
  });
}

/** `isGiven` says that the user gave the files to the page, and so can add to them. */
function show(state: State, isGiven: boolean): void {
  // A model that has been given its data files stays where the user was in it.
  if (current && current.state.model.file !== state.model.file) clearAddress();
  current?.controller.abort();
  current = { state, controller: new AbortController() };
  const { signal } = current.controller;
  const { file, missingFiles } = state.model;
  const missing = missingFiles.length > 0 ? askForMissing(missingFiles, isGiven) : undefined;
  signal.addEventListener("abort", () => {
    state.close();
    missing?.remove();
  });

  fileName.textContent = state.secondFile === undefined ? file : `${file} → ${state.secondFile}`;
  document.title = `${fileName.textContent} · tgc`;
  followAddress(state, signal);
  const canvas = new Canvas(state, signal);
  const search = searchBox(state, () => canvas.focus());
  canvas.element.prepend(controls(state));
  refill(main, canvas.element, sidePanel(state));
  refill(
    modelTools,
    search.element,
    isGiven && toolButton("compare", "Compare", "Compare with a second model", chooseSecond),
    toolButton("download", "Download", "Download the optimised model", () => download(state)),
  );
  function focusSearch(event: KeyboardEvent): void {
    const isFind = event.key === "f" && (event.ctrlKey || event.metaKey);
    if (!isFind && (event.key !== "/" || event.target instanceof HTMLInputElement)) return;
    event.preventDefault();
    search.field.focus();
    search.field.select();
  }
  addEventListener("keydown", focusSearch, { signal });
}

function open(connect: () => Promise<Source>, isGiven: boolean): void {
  const opening = ++openings;
  layoutWorker();
  void notices
    .during("Reading the model…", async () => {
      const source = await connect();
      const answer = await source.ask("graph", {});
      if (opening === openings) show(new State(source, answer), isGiven);
    })
    .then(() => current ?? refill(main, welcome()));
}

function openGiven(files: GivenFile[] | Promise<GivenFile[]>, compare = false): void {
  open(async () => openFiles(await files, { compare }), true);
}

document.body.prepend(
  html(
    "header",
    { class: "bar" },
    html("h1", {}, icon("logo"), "tgc", fileName),
    modelTools,
    toolButton("open", "Open", "Open a model", chooseFiles),
    themeButton(),
  ),
  notices.element,
  main,
);
acceptDrops(openGiven);
const source = startingSource();
if (source) open(async () => source, false);
else refill(main, welcome());
