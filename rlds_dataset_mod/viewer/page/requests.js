// Every request names the run of the viewer that the page was loaded from, so no answer is about another dataset.

const RESTARTED = 409;
let run = null;

// Fires "restart" when another run answers.
export const server = new EventTarget();

export async function ask(path, query = {}, options = {}) {
  const response = await fetch(`api/${path}?${new URLSearchParams({ ...query, ...(run && { run }) })}`, options);
  if (response.status === RESTARTED) server.dispatchEvent(new Event("restart"));
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const askJson = async (...request) => (await ask(...request)).json();

export async function connect() {
  const about = await askJson("dataset");
  run = about.run;
  return about;
}
