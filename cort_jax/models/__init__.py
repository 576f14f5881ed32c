"""One decoder for every supported family, and Hugging Face load and export."""
