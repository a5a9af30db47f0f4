"""The built-in studies: which trial comes next, and when one ends.

`memlab.study` is the interface that they share, and `memlab.answers` says what their trials come
to. That is imported only when it is asked for, since pandas would make a bad setting wait.
"""
