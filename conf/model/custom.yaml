# Your own nn.Module, as in model._target_=my_file.MyModel. Other keys go to its constructor.
# model.budget sets its width: the argument that model.budget_solves names, if it is not a usual one.
_target_: null
