"""The sweep folder: its layout, its typed records, and the tables that it gives."""
