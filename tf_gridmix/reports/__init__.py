"""Tables, plots and self-contained HTML pages, made from results alone."""
