_target_: lightning.pytorch.loggers.CSVLogger
save_dir: csv   # within out
