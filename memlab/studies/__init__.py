"""The built-in studies: which trial comes next, and when one ends.

`memlab.study` is their interface. Their tables and sentences are in `memlab.answers`, which is
imported only when it is needed, so that a bad setting is refused without waiting for pandas.
"""
