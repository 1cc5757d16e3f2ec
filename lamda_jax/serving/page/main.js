// Learns what the server offers, and switches between the two views.

import { showChat, startChat } from "./chat.js";
import { byId, showProblem } from "./elements.js";
import { showRating, startRating } from "./rate.js";
import { ask } from "./server.js";

const VIEWS = { chat: showChat, rate: showRating };

async function start() {
  showProblem();
  let model;
  try {
    [model] = (await ask("v1/models")).data;
  } catch (error) {
    return showProblem(error.message, start);
  }
  byId("model").textContent = model.id;
  startChat(model);
  startRating(model);
  addEventListener("hashchange", switchView);
  switchView();
}

function switchView() {
  const shown = location.hash === "#rate" ? "rate" : "chat";
  for (const name of Object.keys(VIEWS)) {
    byId(`${name}-view`).hidden = name !== shown;
    byId(`to-${name}`).setAttribute("aria-current", name === shown ? "page" : "false");
  }
  byId("model").hidden = shown === "rate"; // The replies to be rated may be other models'.
  showProblem();
  VIEWS[shown]();
}

start();
