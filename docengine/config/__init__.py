"""Settings models, the TOML settings file, and detector preset resolution."""
