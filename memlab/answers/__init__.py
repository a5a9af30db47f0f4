"""What each study's trials come to: its tables, sentences and figures."""
