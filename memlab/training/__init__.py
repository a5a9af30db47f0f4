"""The one training loop. `fit.py` runs a job, and is the place to start reading.

A stack is several trials of one model that train side by side. A slot is one trial in it, and a
segment is the updates that they all make before the next evaluation.

| Files | Their job |
| --- | --- |
| `job`, `protocol`, `rules`, `components` | What is to be trained. They do not import torch. |
| `fit`, `evaluation`, `checkpoints` | The loop: starting, scoring, saving and ending trials |
| `data`, `sampler`, `seeding` | Each trial's batches |
| `stack`, `update` | The updates and the scores, in plain PyTorch |
| `kernel_stack`, `graph`, `twin`, `solo` | The same in C++, on a GPU, and one trial at a time |
| `final_scores`, `calibration`, `measuring` | Further measurements |
| `device`, `optimizers`, `weights`, `startup` | Devices, users' optimizers, saved models, imports |
"""
