# Krishnan, Guo and Hundiwala's recipe: Hugging Face Trainer's defaults, with early stopping.
_target_: memlab.training.protocol.Protocol
lr: null              # null: from lr_search, or else 1e-2 for the MLP and 5e-4 for a transformer
lr_search: null       # rates to choose from, for each architecture
schedule: linear      # linear, cosine or constant
final_lr_ratio: 0.0
warmup_updates: 0
optimizer: null       # null: AdamW; or {_target_: torch.optim.SGD, momentum: 0.9}
beta1: 0.9
beta2: 0.999
eps: 1.0e-8
weight_decay: 0.01    # never on biases and norms
clip: 1.0             # gradient norm; null: none
batch_size: 32        # null: the whole training set
last_batch: short     # short: an epoch ends on a small batch; full: it runs into the next epoch
micro_batch: null     # examples per pass, to save memory; null: the whole batch
max_epochs: 500       # the budget: one of max_epochs and max_updates
max_updates: null
double_budget: false  # also measure the threshold or capacity with twice the budget
eval_every: null      # updates; null: every epoch
plateau_patience: 3   # evaluations; null: no plateau rule
plateau_delta: 1.0e-4
precision: fp32       # or bf16
