import { existsSync } from "node:fs";
import { chromium } from "playwright-core";

const BROWSERS = [
  process.env.TITAN_BROWSER,
  "/usr/bin/chromium",
  "/usr/bin/chromium-browser",
  "/usr/bin/google-chrome",
  "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
  "/Applications/Chromium.app/Contents/MacOS/Chromium",
];

/** The system's Chromium or Chrome. Without one, tests skip with `NO_BROWSER`. */
export const browserPath = BROWSERS.find((path) => path && existsSync(path));
export const NO_BROWSER = "needs Chromium or Chrome: install one, or set TITAN_BROWSER to its path";

export const PHONE = { viewport: { width: 390, height: 844 }, deviceScaleFactor: 2, isMobile: true, hasTouch: true };

/** A headless browser that can resolve no name but localhost. The caller closes it. */
export function launchBrowser() {
  if (!browserPath) throw new Error(NO_BROWSER);
  const rules = "MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1";
  return chromium.launch({ executablePath: browserPath, args: [`--host-resolver-rules=${rules}`, "--disable-gpu"] });
}

/**
 * Opens a URL with Playwright's context options, such as `colorScheme` or `PHONE`.
 * `problems` collects script errors, console errors, dialogs, and requests to other origins, which are blocked.
 */
export async function openPage(browser, url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1360, height: 900 }, ...options });
  const problems: string[] = [];
  const isOutside = (target) => target.protocol.startsWith("http") && target.origin !== new URL(url).origin;
  page.on("pageerror", (error) => problems.push(`script: ${error.message}`));
  page.on("console", (message) => message.type() === "error" && problems.push(`console: ${message.text()}`));
  page.on("dialog", (dialog) => {
    problems.push(`dialog: ${dialog.message()}`);
    return dialog.dismiss();
  });
  await page.route(isOutside, (route) => {
    problems.push(`outside: ${route.request().url()}`);
    return route.abort();
  });
  await page.goto(url);
  return { page, problems };
}
