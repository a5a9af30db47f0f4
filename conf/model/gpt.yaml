_target_: memlab.models.specs.GPTSpec
depth: 2            # sets each dimension below that is null
num_layers: null    # depth
hidden_size: null   # solved from the budget, or else 64 x depth
num_heads: null     # depth
d_ff: null          # 4 x hidden_size
budget: null        # parameters
dropout: 0.0
