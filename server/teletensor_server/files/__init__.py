"""The folders and buckets that the operator has granted."""
