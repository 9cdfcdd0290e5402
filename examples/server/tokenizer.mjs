// The WordPiece tokenizer of an uncased BERT, without its special rules for Chinese characters and symbols.
import { readFileSync } from "node:fs";

const MAX_TOKENS = 256;
const MAX_WORD_LENGTH = 100;

/** Gives a function from a text to its token ids. The file has a token on each line. */
export function loadTokenizer(path) {
  const tokens = readFileSync(path, "utf8").split(/\r?\n/);
  const ids = new Map(tokens.map((token, id) => [token, id]));

  /** Takes the longest known piece each time. */
  function piecesOf(word) {
    const pieces = [];
    for (let start = 0, end = word.length; start < word.length; ) {
      if (end === start || word.length > MAX_WORD_LENGTH) return ["[UNK]"];
      const piece = (start > 0 ? "##" : "") + word.slice(start, end);
      if (ids.has(piece)) {
        pieces.push(piece);
        start = end;
        end = word.length;
      } else end--;
    }
    return pieces;
  }

  return (text) => {
    const plain = text
      .toLowerCase()
      .normalize("NFD")
      .replace(/\p{Mn}/gu, "");
    const words = plain.match(/[\p{L}\p{N}]+|\S/gu) ?? [];
    const pieces = words.slice(0, MAX_TOKENS).flatMap(piecesOf);
    return ["[CLS]", ...pieces.slice(0, MAX_TOKENS - 2), "[SEP]"].map((token) => ids.get(token));
  };
}
