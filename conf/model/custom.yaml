# Your own nn.Module, as in model._target_=my_file.MyModel. Other keys go to its constructor.
_target_: null
