# The paper's cascade: ten samples scored by PathWeight, and the least confident 15% go to the large model.
# Ten samples often cost more than they save. Compare it with `balanced` before you serve it.
samples: {min: 10, max: 10}
scorer: pathweight
escalate: {lowest_percent: 15}
