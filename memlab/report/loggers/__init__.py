"""What is particular to each kind of logger. The rest of memlab talks to `report.tracking`."""
