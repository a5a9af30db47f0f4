"""The built-in studies, each in a folder of its own.

In each, `__init__.py` has the settings and the rules for its trials, `answer.py` its tables and
sentences, and `figures.py` its own figures. The last two import pandas and Matplotlib, so they are
loaded only when there is something to report, and a bad setting does not wait for them.
"""
