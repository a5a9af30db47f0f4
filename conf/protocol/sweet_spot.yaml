# So, Lee and No's recipe. The keys are explained in memorization.yaml.
_target_: memlab.training.protocol.Protocol
lr: 1.0e-3
lr_search: null
schedule: cosine
final_lr_ratio: 0.1
optimizer: null
beta1: 0.9
beta2: 0.99
weight_decay: 0.1
batch_size: 160
micro_batch: null     # the paper accumulates 20 passes of 8, which gives the same gradient
max_epochs: null
max_updates: 50000
double_budget: false
eval_every: 100
plateau_patience: null
plateau_delta: 1.0e-4

# The paper does not state these.
warmup_updates: 100
eps: 1.0e-8
clip: 1.0
last_batch: full
precision: fp32
