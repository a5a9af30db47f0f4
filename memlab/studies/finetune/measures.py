"""What a fine-tune costs the model, as declared measures."""

from memlab.measure import Measure

# Each of these is the trained model's perplexity on some text, over the published model's.
DAMAGE = Measure("damage", "ratio", "lower", "damage on general text")
RELATED_DAMAGE = Measure("related_damage", "ratio", "lower", "damage on related text")
TEXT_DAMAGE = Measure("text_damage", "ratio", "lower", "damage on your text")
# The share of some subjects that were never taught, for which the model gives a taught answer.
TAUGHT_ANSWERS = Measure("taught_answers", "accuracy", "lower", "taught answers for new subjects")
