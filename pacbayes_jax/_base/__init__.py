"""Small tools that every layer may use. None of them knows what a certificate is."""
