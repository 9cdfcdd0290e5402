/** The answers that have been asked for. Each is asked once, and the page draws whatever state it is in. */
import type { Answer, Arguments, Question, Source } from "../protocol.ts";
import { messageOf } from "./dom.ts";

/** With neither field, the answer is on its way. */
export interface Asked<T> {
  value?: T;
  error?: string;
}

export class Answers {
  readonly #asked = new Map<string, Asked<unknown>>();

  constructor(
    readonly source: Source,
    private readonly onArrival: () => void,
  ) {}

  /** Undefined if nobody has asked. */
  peek<Q extends Question>(question: Q, args: Arguments<Q>): Asked<Answer<Q>> | undefined {
    return this.#asked.get(JSON.stringify([question, args])) as Asked<Answer<Q>> | undefined;
  }

  get<Q extends Question>(question: Q, args: Arguments<Q>): Asked<Answer<Q>> {
    const known = this.peek(question, args);
    if (known) return known;
    const asked: Asked<Answer<Q>> = { error: this.source.lacks(question) };
    this.#asked.set(JSON.stringify([question, args]), asked);
    if (asked.error === undefined) {
      void this.source
        .ask(question, args)
        .then(
          (value) => Object.assign(asked, { value }),
          (error: unknown) => Object.assign(asked, { error: messageOf(error) }),
        )
        .then(this.onArrival);
    }
    return asked;
  }

  forget<Q extends Question>(question: Q, args: Arguments<Q>): void {
    this.#asked.delete(JSON.stringify([question, args]));
  }
}
