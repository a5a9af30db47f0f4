# Any Lightning logger: logger._target_=CLASS, with its arguments as logger.NAME=VALUE.
_target_: null
