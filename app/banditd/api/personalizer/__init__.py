"""Azure AI Personalizer's API, translated onto the same service."""
