"""The one model definition that training and serving share."""
