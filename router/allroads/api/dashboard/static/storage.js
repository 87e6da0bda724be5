function stored(area, name) {
  let storage = null;
  let value = null;
  try {
    storage = window[area];
    value = storage.getItem(name);
  } catch {
    // A browser that blocks cookies blocks this too. The value then lasts as long as the page.
  }
  return {
    get: () => value,
    set(changed) {
      value = changed;
      if (changed) storage?.setItem(name, changed);
      else storage?.removeItem(name);
    },
  };
}

export const adminKey = stored("sessionStorage", "allroads.admin-key");
export const theme = stored("localStorage", "allroads.theme");
