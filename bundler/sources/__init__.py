"""What users type and the files that they have, turned into samples."""
