// The connection to the server, which alone holds the state. The page moves on only when it has.

import { byId, fill, make, whenChanged } from "./dom.js";

const PATIENCE = 30_000;
const PAUSE = 700;

export let state = null;
let onState;
let busy = false;
let lost = false;
let failure = "";
let remark = "";

class Lost extends Error {}

async function request(path, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  let response, text;
  try {
    response = await fetch(path, { ...options, signal: AbortSignal.timeout(PATIENCE) });
    text = await response.text();
  } catch {
    response = null;
  }
  lost = !response || response.status === 403; // A later start on the same port has another secret.
  if (lost) throw new Lost();
  if (!response.ok) throw new Error(text);
  return text ? JSON.parse(text) : null;
}

const drawAlerts = whenChanged((errors, warnings) =>
  fill(
    byId("alerts"),
    errors.map((text) => text && make("li.missed", text)),
    warnings.map((text) => text && make("li", text)),
  ),
);

function showAlerts() {
  const gone =
    `The server does not answer. All answers that it took are safe in ${state?.file ?? "its file"}. ` +
    "Run the same steadfit review command again, and open the new link to go on.";
  drawAlerts([lost && gone, failure], [remark, ...(state?.troubles ?? [])]);
}

function take(news) {
  if (news && news.version >= (state?.version ?? 0)) {
    state = news;
    onState();
  }
}

function say(text) {
  for (const line of document.querySelectorAll(".status")) {
    fill(line, !line.closest("[hidden]") && text);
  }
}

/** Read something. Gives null if that failed, and the page then says why. */
export async function read(path) {
  try {
    return await request(path);
  } catch (error) {
    if (!(error instanceof Lost)) failure = error.message;
    return null;
  } finally {
    showAlerts();
  }
}

/**
 * Do something, and tell whether it was done. A key that is pressed meanwhile does nothing, as it
 * would answer a row that nobody has seen.
 */
export async function act(path, body = {}, done = "") {
  if (busy) return false;
  document.body.ariaBusy = busy = true;
  try {
    const news = await request(path, body);
    [failure, remark] = ["", news.remark];
    say(remark ? "" : (news.done ?? done));
    take(news);
    return true;
  } catch (error) {
    failure = error instanceof Lost ? "Your last step may not have been saved." : error.message;
    say("");
    byId("alerts").scrollIntoView({ block: "nearest" });
    return false;
  } finally {
    document.body.ariaBusy = busy = false;
    showAlerts();
  }
}

/** Call `listener` with each change: a new ranking, a fit's progress, another tab's answer. */
export async function follow(listener) {
  onState = listener;
  const refresh = async () => {
    take(await read(`state?since=${state?.version ?? ""}`));
    showAlerts();
  };
  document.addEventListener("visibilitychange", refresh);
  for (;;) {
    if (!state || !document.hidden) await refresh();
    await new Promise((resolve) => setTimeout(resolve, PAUSE));
  }
}
