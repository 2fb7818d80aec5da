"""Arrays in, arrays out. All compiled code lives here."""
