# The paper's self-reflection: ten samples scored by PathWeight, and the small model reviews its own answer
# for the least confident 15%.
samples: {min: 10, max: 10}
scorer: pathweight
escalate: null
reflect: {lowest_percent: 15, feedback: plain, escalate_unsupported: false}
