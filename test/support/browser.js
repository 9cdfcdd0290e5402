/** The browser that the tests of one file share. Files share this module, so setup.js closes it after each of them. */
let browser;

export async function openBrowser(executablePath) {
  const { chromium } = await import("playwright-core");
  browser ??= await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  return browser;
}

export async function closeBrowser() {
  const open = browser;
  browser = undefined;
  await open?.close();
}
