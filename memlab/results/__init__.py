"""The results folder: trials, the manifests that ask for them, and tables of both."""
