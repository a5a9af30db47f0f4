# Your own nn.Module, or a function that builds one, as in model._target_=my_file.MyModel. Other keys are its arguments.
# model.budget sets its width: the argument that model.budget_solves names, if it is not a usual one.
_target_: null
