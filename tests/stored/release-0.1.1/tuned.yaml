# Written by `allroads tune recording.jsonl --config config.yaml --max-cost 0.3`.
# Cross-validated, in percent: accuracy 95.8 (89.3 to 100.0), at 29.2 (21.7 to 38.3) of the cost of
# always-large.
# It saves 71%: $0.292 a thousand requests, against $1.00 for the large model alone.
# It asks birch, then ash, then ash and birch, then cedar, and stops once no more is worth its price.
# It asks 1.8 samples and 0.6 rungs a request, and escalates 7%. The recording does not show that
# reflection helps.
# Against the best single model or coin toss between two, at the same cost and chosen with hindsight,
# it gains 1.4 (0.0 to 2.8) points.
# Beside the vote, it weighs: wording. Not recorded, or of no use here: support, prior, length,
# grounding, form, logprobs, self-check. Its calibration error (ECE) is 1.3%.
# Quality rests on gold answers for 36 requests. A grader was asked about 0 requests.
# With only 36 requests, the intervals are wide. A few hundred give a dependable policy.
scorer: vote
tuned:
  version: 2
  # The chance of a right answer that the cost of a typical large call must buy.
  price: 0.1134
  # In service, the price moves so that this holds over the route's latest requests.
  hold:
    max_cost: 0.3
  signals: [wording]
  # Whom to ask. For each wave that it may follow (0 is none), a wave has an outlook: the share of the
  # doubt that it mends, the chance that it raises the confidence, and the spread between a rise and a
  # fall.
  waves:
  - ask: [birch]
    after:
      0:
        mends:
          bias: 0.805
        chance_of_rise:
          bias: 1.0
        spread: {}
  - ask: [ash]
    after:
      1:
        mends: {}
        chance_of_rise:
          bias: 0.472
        spread:
          bias: 0.407
  - ask: [ash, birch]
    after:
      2:
        mends: {}
        chance_of_rise:
          bias: 2.429
          confidence: -2.438
        spread: {}
  - ask: [cedar]
    after:
      3:
        mends:
          bias: 0.808
          confidence: -0.161
        chance_of_rise:
          bias: 1.841
          confidence: -1.839
        spread:
          bias: 0.253
          confidence: -0.208
  # The prices that it was tuned for and decides by, in USD a million tokens.
  models:
    ash:
      price:
        input: 1.0
        output: 1.0
      reply_tokens: 30.0
    birch:
      price:
        input: 1.0
        output: 1.0
      reply_tokens: 30.0
    cedar:
      price:
        input: 4.0
        output: 4.0
      reply_tokens: 30.0
      is_rung: true
  # Means in the recording.
  typical:
    prompt_tokens: 20.0
    large_call_usd: 0.001
  lone_prose: true
  # The log odds that an answer is right, as a weight for each thing known of it.
  answer:
    against ash: 0.055
    against birch: -0.055
    against cedar: -0.149
    bias: 0.642
    both ash and birch: 0.006
    both ash and cedar: 0.074
    both birch and cedar: 0.062
    from ash: -0.259
    from birch: 0.141
    from cedar: 0.344
    lone sample: 0.011
    samples: 0.053
    share: 1.574
    votes: 3.575
    'wording: numbers_reached': 0.13
    'wording: words_reached': 0.496
  # The log odds that the large model is right before any sample, that it keeps a right answer, and that
  # it fixes a wrong one; its tokens.
  large:
    price:
      input: 20.0
      output: 20.0
    unsampled:
      bias: 2.673
    keeps:
      bias: 2.095
      from ash: 0.002
      from birch: 0.003
      from cedar: -0.001
      lone sample: 0.581
      samples: 0.003
      share: 0.867
      votes: 0.204
      'wording: numbers_reached': 0.009
      'wording: words_reached': 0.009
    fixes:
      bias: 1.515
      from ash: 0.002
      from birch: 0.002
      lone sample: 0.426
      samples: 0.002
      share: 0.68
      votes: 0.164
      'wording: numbers_reached': 0.007
      'wording: words_reached': 0.007
    follows: 0.129
    tokens:
      bias: 30.0
