"""Resource Manager over REST: the read-only questions that a client asks of a subscription."""
