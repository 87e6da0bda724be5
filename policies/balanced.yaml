# The default. Two samples that agree are served; otherwise up to four are drawn, and the large model
# answers unless one answer has a clear majority.
samples: {min: 2, max: 4}
escalate: {below: 0.6}
