"""Compares the configurations that differ in one setting or one group, whatever their study."""
