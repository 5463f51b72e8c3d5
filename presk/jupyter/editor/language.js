// Highlighting, comments and indentation. The words and signs are those of Presk's own lexer.

import { libraries } from "./libraries.js";
import { request } from "./server.js";

const { LanguageSupport, StreamLanguage } = libraries["@codemirror/language"];

// ℝ and λ start no name, and · continues none, although Unicode would let them.
const NAME = /^(?![ℝλ])[\p{XID_Start}_](?:(?!·)\p{XID_Continue})*/u;
const NUMBER = /^\d+(\.\d+)?([eE][+-]?\d+)?(\p{L}[\p{L}\d]*(\/\p{L}[\p{L}\d]*)?)?/u;
const DECLARING = new Set(["fn", "module", "type", "const"]);

function parser({ keywords, soft_keywords, types, builtins, operators }) {
  // JupyterLab's themes have no colour for types, so they take that of properties.
  const styles = new Map([
    ...keywords.map((word) => [word, "keyword"]),
    ...types.map((word) => [word, "propertyName"]),
  ]);

  function styleOfName(name, stream, previous) {
    if (previous === ".") return null;
    if (styles.has(name)) return styles.get(name);
    if (DECLARING.has(previous)) return "variableName.definition";
    if (!previous && soft_keywords.includes(name) && stream.match(/^ +[\p{L}_]/u, false))
      return "keyword";
    return builtins.includes(name) && stream.match(/^\s*[({]/, false)
      ? "variableName.standard"
      : null;
  }

  function style(stream, previous) {
    if (!previous && stream.match(/^%%presk(?!\S).*/)) return "meta";
    if (stream.match(/^"(\\.|[^"\\])*"?/)) return "string";
    if (stream.match(NUMBER)) return "number";
    if (stream.match(NAME)) return styleOfName(stream.current(), stream, previous);
    if (operators.some((sign) => stream.match(sign)) || stream.eat("−")) return "operator";
    return styles.get(stream.match(/^./su)[0]) ?? null;
  }

  return {
    name: "presk",
    // `previous` is the line's last token so far, and `margin` that line's indentation.
    startState: () => ({ previous: "", margin: 0 }),
    token(stream, state) {
      if (stream.sol()) Object.assign(state, { previous: "", margin: stream.indentation() });
      if (stream.eatSpace()) return null;
      if (stream.match(/^[-−]{2}.*/)) return "comment";
      const found = style(stream, state.previous);
      state.previous = stream.current();
      return found;
    },
    blankLine: (state) => Object.assign(state, { previous: "", margin: 0 }),
    indent({ previous, margin }, next, { unit }) {
      const steps = /^[={([]$/.test(previous) - /^\s*[})\]]/.test(next);
      return Math.max(0, margin + steps * unit);
    },
    languageData: {
      commentTokens: { line: "--" },
      closeBrackets: { brackets: ["(", "[", "{", '"'] },
    },
  };
}

let loading;

/** CodeMirror's `support` for the language, and the `symbols` that Tab types for their spellings. */
export function loadLanguage() {
  loading ??= request({ ask: "lexicon" }).then(
    (lexicon) => ({
      support: new LanguageSupport(StreamLanguage.define(parser(lexicon))),
      symbols: lexicon.symbols,
    }),
    (error) => {
      loading = undefined;
      throw error;
    },
  );
  return loading;
}
