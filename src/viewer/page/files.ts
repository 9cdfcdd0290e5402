/** Takes files from the user, by a dialog or a drop, and gives files back. */
import { filesOfDrop, filesOfInput, type GivenFile } from "../connect/index.ts";
import { html } from "./dom.ts";

/** Adds a hidden field to the page, and returns the function that opens its dialog. */
export function fileDialog(name: "files" | "folder" | "second", take: (files: GivenFile[]) => void): () => void {
  const field = html("input", { type: "file", name, multiple: true, webkitdirectory: name === "folder", hidden: true });
  field.addEventListener("change", () => {
    const files = field.files ? filesOfInput(field.files) : [];
    // Otherwise, choosing the same file again would be no change.
    field.value = "";
    if (files.length > 0) take(files);
  });
  document.body.append(field);
  return () => field.click();
}

export function acceptDrops(take: (files: Promise<GivenFile[]>) => void): void {
  const highlight = (isOn: boolean) => document.body.classList.toggle("dropping", isOn);
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    highlight(true);
  });
  addEventListener("dragleave", ({ relatedTarget }) => relatedTarget === null && highlight(false));
  addEventListener("drop", (event) => {
    highlight(false);
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    take(filesOfDrop(event.dataTransfer));
  });
}

/** How long the browser has to start reading a download. */
const DOWNLOAD_GRACE_MS = 60_000;

export function save(file: File): void {
  const href = URL.createObjectURL(file);
  html("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_GRACE_MS);
}
