// The conversation, and the panel beside it.

import { bubble, byId, element, roleCard, showProblem, source } from "./elements.js";
import { ask } from "./server.js";
import { reasons } from "./why.js";

let model; // As /v1/models lists it.
let chat; // {model, dialog, role, store, exchanges: [{said, turn}]}, which outlasts a reload.
let waiting = null; // Aborts the request for the reply that is being written.
let opener = null; // The button of the reply that the panel explains.

export function startChat(listed) {
  model = listed;
  const { roles, default_role, description, ratings } = model.lamda;
  byId("role").append(new Option("None", ""), ...Object.keys(roles).map((name) => new Option(name, name)));
  byId("description").textContent = description;
  byId("storing").hidden = !ratings;
  byId("not-storing").hidden = ratings;

  byId("role").onchange = byId("new-chat").onclick = () => open(newChat(byId("role").value, chat.store));
  byId("store").onchange = () => {
    chat.store = byId("store").checked;
    remember();
  };
  byId("stop").onclick = () => waiting.abort();
  byId("close-why").onclick = closeWhy;
  byId("why").onkeydown = (event) => event.key === "Escape" && closeWhy();
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    send();
  };
  byId("message").onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send();
  };

  const earlier = JSON.parse(sessionStorage.getItem("chat"));
  const goesOn = earlier?.model === model.id && (!earlier.role || earlier.role in roles);
  open(goesOn ? earlier : newChat(default_role ?? "", earlier?.store ?? true));
}

export function showChat() {
  scrollToEnd();
  byId("message").focus();
}

function newChat(role, store) {
  const dialog = `chat-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;
  return { model: model.id, dialog, role, store, exchanges: [] };
}

function open(opened) {
  waiting?.abort();
  chat = opened;
  byId("role").value = chat.role;
  byId("store").checked = chat.store;
  const turns = chat.exchanges.flatMap(({ said, turn }) => [bubble({ role: "user", content: said }), reply(turn)]);
  byId("log").replaceChildren(roleCard(model.lamda.roles[chat.role] ?? []), ...turns);
  explain(null);
  showProblem();
  remember();
}

function remember() {
  try {
    sessionStorage.setItem("chat", JSON.stringify(chat));
  } catch {
    sessionStorage.removeItem("chat"); // It has outgrown the browser's room, and an older state would mislead.
  }
}

async function send() {
  const box = byId("message");
  const said = box.value.trim();
  if (!said || waiting) return;
  const question = bubble({ role: "user", content: said });
  const pending = element("div.turn.assistant.pending", {}, element("div.bubble", {}, "Writing"));
  box.value = "";
  showProblem();
  byId("log").append(question, pending);
  setWaiting(new AbortController());
  try {
    const turn = (await ask("v1/chat/completions", completion(said), waiting.signal)).choices[0].lamda;
    chat.exchanges.push({ said, turn });
    remember();
    const answer = reply(turn);
    pending.replaceWith(answer);
    if (opener) explain(answer.querySelector("button"), turn);
  } catch (error) {
    question.remove();
    pending.remove();
    box.value = [said, box.value].filter(Boolean).join("\n");
    if (!waiting.signal.aborted) showProblem(error.message, send);
  } finally {
    setWaiting(null);
  }
}

function completion(said) {
  const earlier = chat.exchanges.flatMap((one) => [
    { role: "user", content: one.said },
    { role: "assistant", content: one.turn.text },
  ]);
  return {
    model: model.id,
    messages: [...earlier, { role: "user", content: said }],
    lamda: { role: chat.role },
    ...(model.lamda.ratings && chat.store && { store: true, metadata: { dialog: chat.dialog } }),
  };
}

function setWaiting(controller) {
  waiting = controller;
  if (byId("composer").contains(document.activeElement)) byId("message").focus(); // A button is about to vanish.
  byId("send").hidden = Boolean(waiting);
  byId("stop").hidden = !waiting;
  scrollToEnd();
}

function scrollToEnd() {
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
}

function reply(turn) {
  const button = element("button.why", { type: "button" }, "Why this reply?");
  button.setAttribute("aria-controls", "why");
  button.setAttribute("aria-expanded", false);
  button.onclick = () => {
    explain(button === opener ? null : button, turn);
    if (opener) byId("why-title").focus();
  };
  return bubble({ role: "assistant", content: turn.text }, turn.source && source(turn.source), button);
}

/** Opens the panel on a turn, or closes it if there is no button. */
function explain(button, turn) {
  opener?.setAttribute("aria-expanded", false);
  opener = button;
  opener?.setAttribute("aria-expanded", true);
  byId("why").hidden = !opener;
  byId("reasons").replaceChildren(...(opener ? reasons(turn) : []));
  byId("reasons").scrollTop = 0;
}

function closeWhy() {
  const button = opener;
  explain(null);
  button.focus();
}
