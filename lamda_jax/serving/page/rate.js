// Rating. The server knows the questions and their cascade, and says after each answer what to ask next.

import { bubble, byId, element, roleCard, said, showProblem, source } from "./elements.js";
import { ask, request } from "./server.js";

let isOn; // Whether the server keeps ratings.
let state = null; // The server's latest word on this rater, as /ratings/next gives it.
let queue = Promise.resolve(); // Moves wait for one another, so that fast typing loses none.
let round = 0; // Counts new replies and failures. A move that was made before one is stale.
const otherTabs = new BroadcastChannel("raters who left");

export function startRating(model) {
  isOn = model.lamda.ratings;
  byId("enrol").onsubmit = (event) => {
    event.preventDefault();
    const rated_by = byId("is-model").checked ? "model" : "person";
    enrol({ rater: byId("rater").value, rated_by }, byId("code").value);
  };
  byId("leave").onclick = () => byId("code-dialog").showModal();
  byId("switch").onclick = () => move(leave);
  byId("refresh").onclick = showRating;
  byId("undo").onclick = () => move(() => ask("ratings/undo", { rater: state.rater }));
  byId("skip-reply").onclick = () => move(() => give({ skip_rest: true }));
  for (const button of document.querySelectorAll("[data-answer]")) {
    button.onclick = () => move(() => give({ answers: { [state.next]: button.dataset.answer } }));
  }
  for (const button of document.querySelectorAll("[data-format]")) {
    button.onclick = () => download(button.dataset.format);
  }
  addEventListener("keydown", pressShortcut);
  otherTabs.onmessage = ({ data: rater }) => rater === state?.rater && move(forget);
}

export function showRating() {
  const rater = JSON.parse(sessionStorage.getItem("rater"));
  if (isOn && rater) enrol(rater);
  else render();
}

/** The server leaves the rater's code in a cookie, so this browser needs it only once. */
function enrol(rater, code = "") {
  move(async () => {
    const first = await ask("ratings/raters", { ...rater, code });
    sessionStorage.setItem("rater", JSON.stringify(rater));
    byId("code").value = ""; // The form returns when the rater is signed out, and must not hand the code on.
    for (const id of ["own-code", "first-code"]) byId(id).textContent = first.code;
    return first;
  });
}

async function leave() {
  await ask("ratings/leave", { rater: state.rater });
  otherTabs.postMessage(state.rater);
  byId("enrol").reset();
  return forget();
}

/** Whoever uses this browser next finds neither the code nor the answers. */
function forget() {
  sessionStorage.removeItem("rater");
  for (const id of ["own-code", "first-code", "checklist"]) byId(id).replaceChildren();
  return null;
}

const give = (fields) => ask("ratings/answers", { rater: state.rater, reply: state.reply.id, ...fields });

/** `act` gives the next state. A key that was typed ahead never answers for a reply that the rater has not seen. */
function move(act) {
  const madeIn = round;
  queue = queue.then(async () => {
    if (madeIn !== round) return;
    const before = state?.reply?.id;
    try {
      state = await act();
      showProblem();
      if (state?.reply?.id !== before) round += 1;
    } catch (error) {
      round += 1;
      // The code was replaced, or its cookie is gone. The server's words for that are meant for programs.
      const wasDropped = state && error.status === 403;
      if (error.status === 403) state = forget();
      const message = wasDropped ? "You were signed out. Give your code to go on." : error.message;
      showProblem(message, sessionStorage.getItem("rater") && showRating);
    }
    render(state?.reply?.id !== before);
  });
}

function pressShortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || document.querySelector("dialog[open]")) return;
  const button = [...document.querySelectorAll("[aria-keyshortcuts]")].find((one) =>
    one.getAttribute("aria-keyshortcuts").toLowerCase().split(" ").includes(event.key?.toLowerCase()),
  );
  if (!button?.offsetParent) return;
  event.preventDefault();
  button.click();
}

async function download(format) {
  try {
    const response = await request(`ratings/export?${new URLSearchParams({ rater: state.rater, format })}`);
    const href = URL.createObjectURL(await response.blob());
    element("a", { href, download: `ratings.${format}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    showProblem(error.message);
  }
}

function render(isNewReply) {
  byId("no-ratings").hidden = isOn;
  byId("enrol").hidden = !isOn || Boolean(state);
  byId("desk").hidden = !state;
  if (!state) return byId("rater").focus();

  const { rater, rated_by, rated, total, reply, questions, next } = state;
  byId("who").textContent = rated_by === "model" ? `${rater} (a model)` : rater;
  byId("count").textContent = `${rated.toLocaleString()} of ${total.toLocaleString()} done`;
  byId("code-note").hidden = rated > 0;
  Object.assign(byId("progress"), { max: total || 1, value: rated });
  byId("sheet").classList.toggle("finished", !reply);
  byId("question").replaceChildren(...(reply ? asking(questions.find(({ name }) => name === next)) : ending(total)));
  const topics = [...new Set(questions.map(({ topic }) => topic))];
  byId("checklist").replaceChildren(...topics.map((topic) => checklist(topic, questions, next)));
  if (reply && isNewReply) showReply(reply);
}

function showReply(reply) {
  const cited = reply.source && element("div.cited", {}, source(reply.source), reply.snippet && said(reply.snippet));
  const rated = bubble({ role: "assistant", content: reply.text }, cited);
  rated.id = "rated";
  rated.prepend(element("p.eyebrow", {}, "Rate this reply"));
  const exchange = byId("exchange");
  exchange.replaceChildren(roleCard(reply.role), ...reply.context.map((turn) => bubble(turn)), rated);
  exchange.scrollTop = rated.offsetTop - exchange.clientHeight / 3;
  exchange.focus({ preventScroll: true });
}

const asking = ({ topic, text, hint }) => [
  element("p.eyebrow", {}, topic),
  element("h2", {}, text),
  element("p.note", {}, hint),
];

const ending = (total) => [
  element("h2", {}, total ? "You have been through every reply" : "There is nothing to rate yet"),
  element("p.note", {}, "Chat to make more, or add a file with ", element("code", {}, "lamda dialog queue"), "."),
];

function checklist(topic, questions, next) {
  const items = questions.filter((one) => one.topic === topic).map(({ name, label, asked, answer }) => {
    const word = asked ? answer && element("b", {}, answer) : element("span.spoken-only", {}, "not asked");
    const item = element(asked ? "li" : "li.unasked", {}, label, " ", word);
    if (name === next) item.setAttribute("aria-current", "step");
    return item;
  });
  return element("div", {}, element("p.eyebrow", {}, topic), element("ul", {}, items));
}
