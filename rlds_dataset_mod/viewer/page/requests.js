export async function ask(path, query = {}, options = {}) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, options);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const askJson = async (...request) => (await ask(...request)).json();
