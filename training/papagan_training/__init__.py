"""The pipeline from raw text to a served model."""
