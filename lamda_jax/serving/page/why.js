// What led to a reply: queries and snippets, the corrector's steps, and the candidates with their scores.

import { element, said, source } from "./elements.js";

const MODES = {
  ranking: "The model wrote candidates, and the best that was not dropped became the reply.",
  research: "The model wrote drafts, and could check the best with the tools.",
  retrieval: "The message was the query, and the model was shown what was found.",
  endpoint: "Another server wrote this reply, so there are no candidates or scores.",
};
const RESEARCHED = " The reply was written from what they found, so a draft below it may score higher.";
const NONE_SENT = "No candidate could be sent, since it was unsafe or had no support. The reply is a fixed one.";

export function reasons(turn) {
  const { candidates, steps, corrections } = turn;
  const sent = candidates.find((one) => one.text === turn.text && !one.dropped);
  const dropped = candidates.filter((one) => one.dropped).length;
  const tally = dropped ? `${candidates.length}, of which ${dropped} dropped` : candidates.length;
  const isResearched = turn.mode === "research" && sent && steps.some(({ snippet }) => snippet);
  return [
    element("p.note", {}, MODES[turn.mode], isResearched && RESEARCHED),
    !sent && candidates.length > 0 && element("p.note", {}, NONE_SENT),
    section("Queries", steps.length, steps.map(step)),
    section("Corrections", corrections.length, corrections.map(correction)),
    section("Candidates", tally, candidates.map((one) => candidate(one, one === sent))),
    candidates.length > 0 && element("p.note", {}, "The scores are the model's own estimates, not people's ratings."),
  ].filter(Boolean);
}

function section(title, tally, items) {
  const heading = element("h3", {}, title, " ", element("span.tally", {}, String(tally)));
  return items.length > 0 && element(`section.${title.toLowerCase()}`, {}, heading, element("ol", {}, items));
}

const badge = (kind, text) => element(`span.badge.${kind}`, {}, text);
const absent = (text) => element("p.absent", {}, text);
const saidOrHidden = (text) => (text === null ? absent("Hidden without --show-candidates") : said(text));
const pairs = (entries) =>
  element("dl", {}, ...entries.map(([name, ...value]) => [element("dt", {}, name), element("dd", {}, value)]));

function step({ query, snippet }) {
  const found = snippet ? [said(snippet.text), snippet.source && source(snippet.source)] : [absent("Nothing")];
  return element("li", {}, pairs([["Asked", element("code", {}, query)], ["Found", ...found]]));
}

function correction({ draft, text, dropped }) {
  const verdict = dropped && badge("dropped", "Dropped");
  return element("li", {}, pairs([["Draft", saidOrHidden(draft)], ["Became", saidOrHidden(text), verdict]]));
}

function candidate(one, isSent) {
  const badges = [
    isSent && badge("sent", "Sent"),
    one.dropped && badge("dropped", "Dropped"),
    one.corrected && badge("plain", "Corrected"),
    !one.ended && badge("plain", "Cut short"),
  ];
  const score = element("span.score", {}, "Score ", element("b", {}, one.score.toFixed(2)));
  const head = element("div.head", {}, saidOrHidden(one.text), element("div.standing", {}, badges, score));
  const ratings = Object.entries(one.ratings).map(rating);
  return element(isSent ? "li.chosen" : "li", {}, head, ratings.length > 0 && element("div.ratings", {}, ratings));
}

function rating([name, probability]) {
  const bar = element("span");
  bar.style.width = `${100 * probability}%`;
  const label = [element("span.name", {}, name, " "), element("b", {}, probability.toFixed(2))];
  return element(`div.rating.${name}`, {}, label, element("div.bar", {}, bar));
}
