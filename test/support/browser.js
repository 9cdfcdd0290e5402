/** The browser that the tests of one file share. Files share this module, so setup.js closes it after each of them. */
let browser;

/** WebGPU gets Chromium's software adapter. */
const args = ["--disable-gpu", "--disable-quic", "--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"];

export async function openBrowser(executablePath) {
  const { chromium } = await import("playwright-core");
  browser ??= await chromium.launch({ executablePath, args });
  return browser;
}

export async function closeBrowser() {
  const open = browser;
  browser = undefined;
  await open?.close();
}
