# The prompts of `titan gate`. The first held-out one is timed, and is long enough to tell a prefill rate.
version: 1
output_lengths: [32]
families:
  general:
    fit:
      - "A short list of things to pack:"
    heldout:
      - "A lighthouse keeper's day began at dusk. He climbed the stairs with a can of oil, trimmed the wicks, wound the clockwork that turned the lens, and wrote the wind and the visibility in his log. Every four hours the weight had to be wound again, and in fog a bell had to be kept ringing until morning. Supplies came by boat twice a month, if the sea allowed it. When electricity and automatic lamps arrived, the work changed in several ways. The first of them"
  code:
    heldout:
      - "def median(values):\n    \"\"\"Return the middle value of a list, or the mean of the two middle ones.\"\"\"\n"
