// Questions to `presk.jupyter`. Python counts code points, where JavaScript counts UTF-16 units.

import { libraries } from "./libraries.js";

const { Facet } = libraries["@codemirror/state"];
const { ServerConnection } = libraries["@jupyterlab/services"];

export async function request(question) {
  const settings = ServerConnection.makeSettings();
  const init = { method: "POST", body: JSON.stringify(question) };
  const response = await ServerConnection.makeRequest(
    `${settings.baseUrl}presk/ask`,
    init,
    settings,
  );
  if (!response.ok) throw await ServerConnection.ResponseError.create(response);
  const { answer, refusal } = await response.json();
  if (refusal) throw new Error(refusal);
  return answer;
}

/** The editor's `Home`. */
export const home = Facet.define({ combine: (homes) => homes[0] });

/** What is asked about, or null for an editor that belongs to no file or notebook. */
export function subject(state) {
  const place = state.facet(home).place();
  return place && { ...place, text: state.doc.toString() };
}

export function unitsOf(text, points) {
  let units = 0;
  for (; points > 0 && units < text.length; points--)
    units += text.codePointAt(units) > 0xffff ? 2 : 1;
  return units;
}

/** The answer about a position. Each `start` and `end` in it becomes a `from` and a `to`. */
export async function ask(state, what, position = 0) {
  const about = subject(state);
  if (!about) return null;
  const { text } = about;
  const answer = await request({
    ask: what,
    ...about,
    offset: [...text.slice(0, position)].length,
  });
  const units = /[\ud800-\udbff]/.test(text)
    ? (points) => unitsOf(text, points)
    : (points) => points;
  for (const part of [answer].flat()) {
    if (part?.start !== undefined)
      Object.assign(part, { from: units(part.start), to: units(part.end) });
  }
  return answer;
}
