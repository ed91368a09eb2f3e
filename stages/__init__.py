"""The pipeline's stages, and the runner that plans, resumes and executes them."""
