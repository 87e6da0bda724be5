# For accuracy near the large model's. Two samples in one wave, and the large model answers unless they agree.
samples: {min: 2, max: 2}
scorer: vote
escalate: {below: 1}
