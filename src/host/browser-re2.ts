/** The RE2 library in a browser. Analysis is synchronous and a page cannot load code so, which is why it is bundled. */
import { RE2JS, RE2JSSyntaxException } from "re2js";

export const loadRe2 = () => ({ RE2JS, RE2JSSyntaxException });
