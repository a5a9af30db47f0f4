"""What people see: terminal tables, figures and W&B runs. No torch."""
