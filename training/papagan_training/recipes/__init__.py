"""`papagan train`: every stage from raw text to a served model, as one YAML file says."""
