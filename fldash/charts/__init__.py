"""Stored rows, turned into data frames, sentences and Plotly figures. Pages and reports share them."""
