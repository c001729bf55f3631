"""The figures. Each is one function, which draws for the report and for a paper alike."""
