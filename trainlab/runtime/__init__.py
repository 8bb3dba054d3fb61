"""The process that trains: its device, switches, random streams and memory, and what it reads."""
