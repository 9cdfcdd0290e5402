/** Shows a URL in the user's browser. */

function opener(): string[] | undefined {
  const { BROWSER, DISPLAY, WAYLAND_DISPLAY } = process.env;
  if (BROWSER) return [BROWSER];
  if (process.platform === "darwin") return ["open"];
  if (process.platform === "win32") return ["rundll32", "url.dll,FileProtocolHandler"];
  return DISPLAY || WAYLAND_DISPLAY ? ["xdg-open"] : undefined;
}

/** Where there is no browser, nothing happens: the URL has been printed. */
export function openBrowser(url: string): void {
  const [program, ...args] = opener() ?? [];
  if (!program) return;
  const { spawn } = process.getBuiltinModule("node:child_process");
  // It is detached so that Ctrl-C, which ends the server, does not end the browser.
  spawn(program, [...args, url], { detached: true, stdio: "ignore" })
    .on("error", () => {})
    .unref();
}
