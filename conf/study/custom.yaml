# Your own study: study._target_=FILE.CLASS, a subclass of memlab.study.Study.
_target_: null
