"""Azure, Amazon Bedrock and Google Vertex AI: where they are, and how a call gets in."""
