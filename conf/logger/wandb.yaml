_target_: lightning.pytorch.loggers.WandbLogger
mode: offline   # online needs `wandb login` first
project: memlab
entity: null
