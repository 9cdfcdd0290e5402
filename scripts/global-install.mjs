/**
 * To install from a git URL, npm installs a clone's devDependencies and runs `prepare`. With --global, as pre-commit
 * uses it, the flag reaches that inner install too, which then leaves the clone without the tools that build it.
 */
import { execFileSync } from "node:child_process";

const { npm_config_global: isGlobal, npm_config_install_links: copies, npm_execpath: npm } = process.env;
// Without --install-links, npm would link to the clone and then delete it, so that install had better fail.
if (isGlobal === "true" && copies === "true") {
  const flags = ["--global=false", "--include=dev", "--ignore-scripts", "--no-save", "--no-audit"];
  execFileSync(process.execPath, [npm, "install", ...flags], { stdio: "inherit" });
}
