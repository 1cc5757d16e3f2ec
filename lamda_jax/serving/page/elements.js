// All text reaches the page through these, as text nodes. Nothing is ever parsed as markup.

export const byId = (id) => document.getElementById(id);

/** `element("p.note", {id: "x"}, "text")`. Children that are null, false or empty are left out. */
export function element(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = Object.assign(document.createElement(tag), properties);
  made.classList.add(...classes);
  made.append(...children.flat().filter(Boolean));
  return made;
}

/** Text from a user, a model or a tool, in whichever direction its script runs. */
export const said = (text) => element("p.said", { dir: "auto" }, text);

/** A source is a link only if it is a web address. */
export function source(name) {
  const link = { href: name, target: "_blank", rel: "noreferrer" };
  return element("p.source", {}, "Source: ", /^https?:\/\/\S+$/i.test(name) ? element("a", link, name) : name);
}

const SPEAKERS = { user: "User", assistant: "Model", system: "Instruction" };

export function bubble({ role, content }, ...below) {
  const speaker = element("span.spoken-only", {}, `${SPEAKERS[role]}: `);
  return element(`div.turn.${role}`, {}, element("div.bubble", {}, speaker, said(content)), below);
}

export function roleCard(turns) {
  const lines = turns.map(({ role, content }) => [element("dt", {}, SPEAKERS[role]), element("dd", {}, said(content))]);
  return turns.length ? element("div.role", {}, element("p.eyebrow", {}, "Role"), element("dl", {}, ...lines)) : "";
}

/** Shows what went wrong, with a button if it can be tried again. With no arguments, clears it. */
export function showProblem(message = "", retry = null) {
  byId("problem").hidden = !message;
  byId("problem-text").textContent = message;
  Object.assign(byId("retry"), { hidden: !retry, onclick: retry });
}
