/** Messages that stand above the graph until they are dismissed or no longer true. */
import { type Content, html, iconButton, messageOf } from "../dom.ts";

export class Notices {
  readonly element = html("div", { class: "notices" });

  /** Returns the notice, for the caller to remove. */
  add(kind: "error" | "warning" | "waiting", text: string, actions?: Content): HTMLElement {
    const notice = html(
      "div",
      { class: `notice ${kind}`, role: kind === "waiting" ? "status" : "alert" },
      html("p", {}, text),
      actions,
    );
    if (kind !== "waiting") notice.append(iconButton("close", "Dismiss", () => notice.remove()));
    this.element.append(notice);
    return notice;
  }

  /** Says what is going on while a task runs, and why it failed if it does. */
  async during(text: string, task: () => Promise<void>): Promise<void> {
    for (const stale of this.element.querySelectorAll(".error")) stale.remove();
    const notice = this.add("waiting", text);
    try {
      await task();
    } catch (error) {
      this.add("error", messageOf(error));
    } finally {
      notice.remove();
    }
  }
}
