# The default. Two samples that agree are served. Otherwise up to four are drawn, and the large model
# answers unless one answer has three quarters of the weight, or two programs or queries behave alike.
samples: {min: 2, max: 4}
escalate: {below: 0.75, unless_runs_agree: true}
