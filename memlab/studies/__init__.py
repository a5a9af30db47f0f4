"""The built-in studies, each in a folder of its own, and each written as a user's study is.

`__init__.py` has the subclass of `memlab.study.Study`, with its settings and methods. Beside it,
`recorder.py` has what is measured in training, `answer.py` any longer tables and sentences, and
`figures.py` any special figures. Lightning and Matplotlib take seconds to import, so the methods
that need a recorder or a figure import it only when they are called.
"""
