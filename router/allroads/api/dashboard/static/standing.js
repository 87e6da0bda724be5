// Which of some totals' figures are shown. The headline and the splits both ask here.

export const answered = ({ covered, not_compared, not_open }) => covered + not_compared + not_open;

/** For traffic in shadow mode alone, they are those of going live. `routes` are those of the config. */
export function standing(totals, routes) {
  const own = routes.filter(({ name }) => totals.routes.includes(name));
  // The playground's requests to a shadow route are live ones, and must not hide its trial.
  const areShadows = own.length > 0 && own.every(({ shadow }) => shadow);
  const isTrial = Boolean(totals.trial) && (areShadows || !answered(totals.agreement));
  const { savings, agreement, worse } = isTrial ? totals.trial : totals;
  // Without a grader or feedback, all that is known of a reply is that it differed.
  const isJudged = Boolean(worse) && worse.graded + worse.overturned > 0;
  return { savings, agreement, worse, isTrial, isJudged, isPromised: own.some(({ promised }) => promised) };
}
