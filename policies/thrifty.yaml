# For a bill that stays low however hard the questions are. Two samples, a third if they differ, and only
# the least confident 10% go to the large model.
samples: {min: 2, max: 3}
escalate: {lowest_percent: 10}
