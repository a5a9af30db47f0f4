# Needs the `tensorboard` extra. Watch with: tensorboard --logdir OUT/tensorboard
_target_: lightning.pytorch.loggers.TensorBoardLogger
save_dir: tensorboard   # within out
flush_secs: 5
