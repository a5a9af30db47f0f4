# Logs the load and memory of the CPU or GPU at every step.
device_stats:
  _target_: lightning.pytorch.callbacks.DeviceStatsMonitor
