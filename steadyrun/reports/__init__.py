"""What failures and checkpoints cost, and which nodes fail again."""
