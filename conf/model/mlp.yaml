_target_: memlab.models.specs.MLPSpec
num_layers: 1       # hidden layers; 0 is a linear map
hidden_size: null   # null: solved from the budget
budget: null        # parameters; 10k if hidden_size is null too
