"""The command-line interface: commands, progress bars and console output."""
