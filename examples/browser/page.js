/** Shows what the worker finds. A model's names only ever become text. */
const find = (selector) => document.querySelector(selector);

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const row = ([role, name, fact]) =>
  element("tr", "", ...[element("small", "", role), name, fact].map((cell) => element("td", "", cell)));

const finding = ({ severity, rule, message, fix }) =>
  element("li", "", element("b", severity, `${severity} ${rule}: `), message, element("small", "", fix));

/** Each fills the element that has its name. */
const VIEWS = {
  status: (text) => find("#status").replaceChildren(text),
  findings: (list) =>
    find("#findings ul").replaceChildren(...(list.length > 0 ? list.map(finding) : [element("li", "", "None.")])),
  facts({ ports, tensors }) {
    find("#ports").replaceChildren(...ports.map(row));
    find("#tensors").replaceChildren(...tensors.map(row));
  },
  result({ file, before, after }) {
    const link = find("#result a");
    URL.revokeObjectURL(link.href);
    Object.assign(link, { href: URL.createObjectURL(file), download: file.name, textContent: `Download ${file.name}` });
    find("#result p").textContent = `From ${before} nodes to ${after}, in ${file.size.toLocaleString("en")} bytes.`;
  },
  graph: ({ svg, message }) =>
    find("#picture").replaceChildren(message ?? new DOMParser().parseFromString(svg, "image/svg+xml").documentElement),
};

const fail = (message) => VIEWS.status(element("span", "error", message));

let worker;

function open(files) {
  if (files.length === 0) return;
  for (const section of document.querySelectorAll("section")) section.hidden = true;
  find("form").reset();
  VIEWS.status("reading…");
  worker?.terminate();
  worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  worker.onerror = ({ message = "tgc did not load: run npm run build, and serve the whole repository" }) =>
    fail(message);
  worker.onmessage = ({ data: { failure, ...parts } }) => {
    if (failure) fail(failure);
    for (const [name, value] of Object.entries(parts)) {
      VIEWS[name](value);
      find(`#${name}`).hidden = false;
    }
  };
  worker.postMessage({ files: [...files] });
}

find("#drop input").addEventListener("change", ({ target }) => open(target.files));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  open(event.dataTransfer.files);
});
find("form").addEventListener("submit", (event) => {
  event.preventDefault();
  worker.postMessage({ around: event.target.around.value.trim() || undefined });
});
