// The browser's stores, which the user may have turned off. `store` is "localStorage" or "sessionStorage".

export function load(store, key) {
  try {
    return JSON.parse(window[store].getItem(key));
  } catch {
    return null;
  }
}

// Null removes the entry. Returns whether it worked.
export function save(store, key, value) {
  try {
    if (value === null) window[store].removeItem(key);
    else window[store].setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
