"""Creates, finds and changes stored mail messages, and describes the providers that send them."""
