// Chooses between the live and the shadow-mode figures, for the headline and the splits.

export const answered = ({ covered, not_compared, not_open }) => covered + not_compared + not_open;

/** The figures to show. If all traffic is in shadow mode, they are what going live would give. */
export function shownTotals(totals, routes) {
  const own = routes.filter(({ name }) => totals.routes.includes(name));
  // The playground's requests to a shadow route are live ones, and must not hide its trial.
  const areShadows = own.length > 0 && own.every(({ shadow }) => shadow);
  const isTrial = Boolean(totals.trial) && (areShadows || !answered(totals.agreement));
  const { savings, agreement, worse } = isTrial ? totals.trial : totals;
  // Without a grader or feedback, all that is known of a reply is that it differed.
  const isJudged = Boolean(worse) && worse.graded + worse.overturned > 0;
  return { savings, agreement, worse, isTrial, isJudged, isPromised: own.some(({ promised }) => promised) };
}
