# Stops each job after this long. The same command carries on from there.
timer:
  _target_: lightning.pytorch.callbacks.Timer
  duration:
    minutes: 60
  verbose: false
