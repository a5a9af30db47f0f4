_target_: memlab.models.specs.TransformerSpec
num_layers: 1
hidden_size: 64
num_heads: 4
d_ff: null              # null: solved from the budget, or else 4 x hidden_size
budget: null            # parameters
dropout: ${oc.select:preset.dropout,0.1}   # protocol=converged makes it 0
positions: sinusoidal   # or learned
