"""Which of a conversation's messages and files a model is sent."""
