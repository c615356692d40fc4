"""What every stage may use: errors, files, devices and progress."""
