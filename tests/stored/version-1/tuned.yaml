# Written by `allroads tune recording.jsonl --price-ratio 20 --max-cost 0.4`.
# Cross-validated, in percent: accuracy 88.6 (76.4 to 98.5), at 39.1 (25.2 to 55.9) of the cost of
# always-large.
# It asks birch, then cedar, then ash, and stops once no more is worth its price.
# It draws 2.0 samples a request in 2.0 waves, reflects on 29%, and escalates 25%.
# Against a coin toss between the two models at the same cost, it gains 12.7 (2.4 to 22.8) points.
# Confidence comes from the fused scorer (Brier score: vote 21.0, fused 14.6). Its calibration error
# (ECE) is 19.8%.
# With only 24 questions, the intervals are wide. A few hundred give a dependable policy.
scorer: fused
open_ended: accept
tuned:
  version: 1
  price_ratio: 20.0
  # The chance of a right answer that the cost of a typical large call must buy.
  price: 0.3587
  # In service, the price moves so that this holds over the route's latest requests.
  hold:
    max_cost: 0.4
  # Whom to ask, in order. An outlook gives the share of the doubt that a wave mends, the chance that it
  # raises the confidence, and the spread between a rise and a fall. Each pair is a straight line, by
  # its values at a confidence so far of 0 and of 1.
  waves:
  - ask: [birch]
    outlook:
      mends: [0.623, 0.623]
      chance_of_rise: [0.625, 0.625]
      spread: [0.257, 0.257]
  - ask: [cedar]
    outlook:
      mends: [0.886, -0.364]
      chance_of_rise: [0.582, 0.584]
      spread: [0.341, 0.221]
  - ask: [ash]
    outlook:
      mends: [0.227, -0.088]
      chance_of_rise: [0.49, 0.88]
      spread: [0.124, 0.261]
  # Mean sizes in the recording, in tokens.
  typical:
    prompt: 18.0
    replies:
      ash: 22.3
      birch: 22.2
      cedar: 21.5
    large_call: 40.0
  # The log odds that an answer is right, as a weight for each thing known of it.
  answer:
    bias: -0.191
    both ash and birch: 0.008
    both ash and cedar: 0.005
    both birch and cedar: 0.03
    from ash: -0.14
    from birch: 0.15
    from cedar: 0.017
    lone sample: 0.08
    own length: -0.067
    reply length: -0.105
    samples: -0.097
    share: 0.614
    unanswered: 0.093
    votes: 0.389
    fused vote_odds: 0.125
    fused agreement: 0.001
    fused single: 0.003
    fused numeric_agreement: 0.001
    fused pathweight: 0.041
    fused step_consensus: 0.255
    fused length: 0.003
    fused doubt: -0.942
    fused repetition: -0.879
    fused miscalculation: -1.277
    fused numbers_reached: 0.148
    fused words_reached: 0.577
    fused abstention: -0.368
  # The log odds that the large model keeps a right answer and fixes a wrong one; its tokens.
  large:
    accuracy: 0.971
    keeps:
      bias: 3.206
      from ash: 0.001
      from birch: 0.006
      from cedar: 0.003
      lone sample: 0.436
      reply length: -0.002
      samples: 0.055
      share: 0.664
      unanswered: 0.001
      votes: 0.101
      fused vote_odds: 0.024
      fused agreement: 0.006
      fused single: 0.01
      fused numeric_agreement: 0.006
      fused pathweight: 0.025
      fused step_consensus: 0.011
      fused length: -0.032
      fused numbers_reached: 0.032
      fused words_reached: 0.032
    fixes:
      bias: 2.544
      from ash: 0.001
      from birch: 0.005
      from cedar: 0.001
      lone sample: 0.483
      reply length: 0.002
      samples: 0.036
      share: 0.402
      votes: 0.063
      fused vote_odds: 0.017
      fused agreement: 0.004
      fused single: 0.011
      fused numeric_agreement: 0.004
      fused pathweight: 0.019
      fused step_consensus: 0.008
      fused length: -0.025
      fused doubt: 0.018
      fused miscalculation: 0.008
      fused numbers_reached: 0.025
      fused words_reached: 0.025
    follows: 0.049
    tokens:
      bias: 22.037
      lone sample: 0.003
      reply length: 0.04
      share: 0.009
  # The same for a reflection.
  reflection:
    accuracy: 0.773
    keeps:
      bias: 2.915
      from ash: 0.001
      from birch: 0.005
      from cedar: 0.002
      lone sample: 0.454
      reply length: -0.002
      samples: 0.046
      share: 0.676
      unanswered: 0.001
      votes: 0.13
      fused vote_odds: 0.031
      fused agreement: 0.008
      fused single: 0.01
      fused numeric_agreement: 0.008
      fused pathweight: 0.025
      fused step_consensus: 0.014
      fused length: -0.029
      fused numbers_reached: 0.029
      fused words_reached: 0.029
    fixes:
      bias: -0.691
      from birch: 0.002
      from cedar: -0.005
      lone sample: -0.179
      own length: -0.001
      reply length: -0.006
      samples: -0.015
      share: -0.278
      votes: -0.117
      fused vote_odds: -0.02
      fused agreement: -0.008
      fused single: -0.004
      fused numeric_agreement: -0.008
      fused pathweight: -0.009
      fused step_consensus: -0.015
      fused length: 0.007
      fused doubt: -0.062
      fused miscalculation: 0.055
      fused numbers_reached: -0.007
      fused words_reached: -0.007
    follows: 0.616
    tokens:
      bias: 110.271
      lone sample: 0.019
      reply length: 0.093
      share: -0.012
    feedback: plain
