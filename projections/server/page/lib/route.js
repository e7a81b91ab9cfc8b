// All that the user has chosen is in the address, after the #, so any view at any moment is a link.

/** What stays when the user goes to another view. */
const LASTING = ["at"];

export function route() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** Leaves out what is null or empty. */
export function queryOf(values) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => (value ?? "") !== ""));
}

/** A link to this view with some choices changed. */
export function changed(changes) {
  return `#${queryOf({ ...route(), ...changes })}`;
}

/** A link to another view, at the same moment. */
export function linkTo(view, choices = {}) {
  const lasting = Object.entries(route()).filter(([name]) => LASTING.includes(name));
  return `#${queryOf({ view, ...Object.fromEntries(lasting), ...choices })}`;
}

export function jobLink(namespace, job, choices = {}) {
  return linkTo("job", { namespace, job, ...choices });
}

/** Changes choices without a step in the browser's history. */
export function choose(changes) {
  location.replace(changed(changes));
}
