"""What is downloaded, prepared and kept on disk."""
