/** `tgc/view`: the viewer, for Node. It is apart from the library, so that a browser's bundle does not carry it. */
import { ADAPT_OPTIONS, type AdaptOptions } from "../../passes/adapt.ts";
import { InputError, type TgcError } from "../errors.ts";
import { LOAD_OPTIONS, type LoadOptions, loadWith, type ModelSource } from "../formats/load.ts";
import { Model } from "../graph/model.ts";
import { checkOptions, type OptionTable, pickOptions } from "../options.ts";
import { savedPage } from "./html.ts";
import type { Inspector } from "./inspect/inspector.ts";
import { inspectorOf, type ReadModel } from "./open.ts";
import { serve } from "./serve.ts";

export interface ViewOptions extends LoadOptions, AdaptOptions {
  /** A second model, to be compared with the first. `externalData` is only for the first. */
  readonly other?: ModelSource | Model;
}

export interface ServeViewOptions extends ViewOptions {
  /** By default, any port that is free. */
  readonly port?: number;
}

export interface ViewServer {
  /** The page's address. It holds a secret, without which the server answers nothing. */
  readonly url: string;
  close(): Promise<void>;
}

const VIEW_OPTIONS: OptionTable<ViewOptions> = { ...LOAD_OPTIONS, ...ADAPT_OPTIONS, other: "other" };

async function inspect(
  source: ModelSource | Model | undefined,
  given: ViewOptions,
  showsWeights: boolean,
): Promise<Inspector | undefined> {
  const { other, externalData } = given;
  const options = pickOptions(given, ADAPT_OPTIONS);
  async function read(from: ModelSource | Model, load: LoadOptions = {}): Promise<ReadModel> {
    const errors: TgcError[] = [];
    const onFault = (error: TgcError) => errors.push(error);
    const model = from instanceof Model ? from.clone() : await loadWith(from, { ...load, onFault, skims: true });
    return { model, errors, options };
  }
  if (source !== undefined) {
    return inspectorOf(
      await read(source, { externalData }),
      other === undefined ? undefined : await read(other),
      showsWeights,
    );
  }
  if (other !== undefined) throw new InputError("the option other needs a first model to be compared with");
  return undefined;
}

/** Serves the viewer on the loopback address, until it is closed. Without a model, the page waits for dropped files. */
export async function serveView(model?: ModelSource | Model, options: ServeViewOptions = {}): Promise<ViewServer> {
  checkOptions("serveView", options, { ...VIEW_OPTIONS, port: "number" });
  return serve(await inspect(model, options, true), options.port);
}

/** The viewer as the text of one HTML file, which holds none of the model's weights. */
export async function toViewerPage(model?: ModelSource | Model, options: ViewOptions = {}): Promise<string> {
  checkOptions("toViewerPage", options, VIEW_OPTIONS);
  return savedPage(await inspect(model, options, false));
}
