"""What the server holds for its clients: contexts, attachments and their tensors."""
