"""What a study may say, with each setting declared once."""
